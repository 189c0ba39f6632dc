"""tnad's own kernel for products, in C++, which every backend shares. It is optional."""
