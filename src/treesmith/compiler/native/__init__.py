"""The native back end: packs a Plan for the precompiled kernels of codegen/, and links it."""
