// The CUDA source, compiled as C++.
#include "cuda/api.cu"
