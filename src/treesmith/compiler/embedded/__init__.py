"""The embedded back end: freestanding C for firmware, from the templates in codegen/embedded/."""
