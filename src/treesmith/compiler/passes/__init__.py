"""Target-independent passes: pure functions that the native and embedded back ends share."""
