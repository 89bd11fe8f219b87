compiler: str
torch_version: str
cuda_version: str  # Empty if the CUDA library was not built.
cuda_architectures: str
instruction_sets: dict[str, bool]  # Each that was built, and whether this processor has it.
