"""The Triton back end: each op's kernels and launcher, under the op's name.

`dispatch.run_kernel` is the entry point, and importing it imports Triton. `tiles` does not.

A launcher takes `problem`, whose attributes are the fields of the op's C++ problem struct, and
fills the output tensors among them. It reads no tensor value on the host, so a CUDA graph can
capture it. Tensors are contiguous float32 unless noted.
"""
