#include "peer.h"

#ifdef HAVE_CUBLAS
#include <cublas_v2.h>

/* cuBLAS keeps matrices by columns, so it is asked for the transpose. */
bool peer_multiply(gpu_stream *stream, void *out, const void *x, const void *weight, int n_rows,
                   int n_channels, int n_columns)
{
    static cublasHandle_t handle;
    const float one = 1;
    const float zero = 0;

    if (!handle && cublasCreate(&handle) != CUBLAS_STATUS_SUCCESS)
        return false;

    return cublasSetStream(handle, (cudaStream_t)stream) == CUBLAS_STATUS_SUCCESS &&
           cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, n_channels, n_rows, n_columns, &one,
                        weight, CUDA_R_16F, n_columns, x, CUDA_R_16F, n_columns, &zero, out,
                        CUDA_R_16F, n_channels, CUBLAS_COMPUTE_32F,
                        CUBLAS_GEMM_DEFAULT) == CUBLAS_STATUS_SUCCESS;
}
#else
bool peer_multiply(gpu_stream *, void *, const void *, const void *, int, int, int)
{
    return false;
}
#endif
