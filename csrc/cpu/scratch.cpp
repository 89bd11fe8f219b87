#include "cpu/scratch.h"

#include <new>

namespace aet::cpu {

constexpr std::align_val_t kCacheLine{64};

Buffer::Buffer() = default;

Buffer::~Buffer() { ::operator delete(data_, kCacheLine); }

float* Buffer::floats(int64_t count) {
  if (count > capacity_) {
    void* grown = ::operator new(count * sizeof(float), kCacheLine);
    ::operator delete(data_, kCacheLine);
    data_ = static_cast<float*>(grown);
    capacity_ = count;
  }
  return data_;
}

}  // namespace aet::cpu
