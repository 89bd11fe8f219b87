// Working memory for one thread.
#pragma once

#include <cstdint>

namespace aet::cpu {

// Defined out of line, so that no instruction set compiles its own copy of the allocator.
class Buffer {
 public:
  Buffer();
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  // Aligned to a cache line. What it held before is lost if it has to grow.
  float* floats(int64_t count);

 private:
  float* data_ = nullptr;
  int64_t capacity_ = 0;
};

struct Scratch {
  Buffer source, row, gradient, planes;
};

}  // namespace aet::cpu
