"""The C side of treesmith: kernels, templates and the ABI header, shipped as package data."""
