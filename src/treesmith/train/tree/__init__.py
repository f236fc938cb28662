"""Tree growth: histograms, split search and row partitioning, compiled with Numba.

Gradients and hessians are quantized to fixed point once per tree, so all sums are integer sums,
which are exact in any order. The model therefore does not depend on the thread count, and a child's
histogram is exactly its parent's minus its sibling's.

Numba compiles each function again inside every caller, so call chains here are shallow and use
neither array expressions nor allocation.
"""
