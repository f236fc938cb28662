/* Comparisons without mask registers: a byte of ones means true. */

typedef vbytes vmask;

TS_INLINE vmask compare_equal(vbytes a, vbytes b) { return (vmask)(a == b); }
TS_INLINE vmask compare_at_most(vbytes a, vbytes b) { return (vmask)(a <= b); }
TS_INLINE vbytes saturate_bytes(vmask mask, vbytes bytes) { return bytes | mask; }
