"""tnad's own kernel for products, in C++, which every backend shares. It is optional.

`dense/` multiplies dense arrays, with the vector instructions of `simd/`. `block_sparse/` copies
and multiplies the blocks of symmetric tensors. `threads/` shares the work among threads, and
`bindings/` makes it callable from Python and from XLA.
"""
