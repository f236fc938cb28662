/* The hash of a category's text: the low 32 bits of CityHash64, version 1.0, as CatBoost takes it.
 * Later versions of CityHash give other values. Freestanding C99, for any byte order. */

#pragma once

#include <stddef.h>
#include <stdint.h>

#define TS_CITY_K0 UINT64_C(0xc3a5c85c97cb3127)
#define TS_CITY_K1 UINT64_C(0xb492b66fbe98f273)
#define TS_CITY_K2 UINT64_C(0x9ae16a3b2f90404f)
#define TS_CITY_K3 UINT64_C(0xc949d7c7509e6557)

typedef struct {
    uint64_t first, second;
} ts_city_pair;

static inline uint64_t ts_city_read32(const unsigned char *at) {
    return (uint32_t)at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
}

static inline uint64_t ts_city_read(const unsigned char *at) {
    return ts_city_read32(at) | ts_city_read32(at + 4) << 32;
}

static inline uint64_t ts_city_rotate(uint64_t word, unsigned bits) {
    return word >> bits | word << (64 - bits);
}

static inline uint64_t ts_city_fold(uint64_t word) { return word ^ word >> 47; }

static inline uint64_t ts_city_merge(uint64_t low, uint64_t high) {
    const uint64_t multiplier = UINT64_C(0x9ddfea08eb382d69);
    uint64_t mixed = ts_city_fold((low ^ high) * multiplier);
    return ts_city_fold((high ^ mixed) * multiplier) * multiplier;
}

static inline uint64_t ts_city_up_to_16(const unsigned char *text, size_t size) {
    if (size > 8) {
        uint64_t tail = ts_city_read(text + size - 8);
        return ts_city_merge(ts_city_read(text), ts_city_rotate(tail + size, (unsigned)size)) ^
               tail;
    }
    if (size >= 4)
        return ts_city_merge(size + (ts_city_read32(text) << 3), ts_city_read32(text + size - 4));
    if (size == 0) return TS_CITY_K2;
    uint64_t front = text[0] + ((uint64_t)text[size / 2] << 8);
    uint64_t back = size + ((uint64_t)text[size - 1] << 2);
    return ts_city_fold(front * TS_CITY_K2 ^ back * TS_CITY_K3) * TS_CITY_K2;
}

static inline uint64_t ts_city_up_to_32(const unsigned char *text, size_t size) {
    uint64_t a = ts_city_read(text) * TS_CITY_K1, b = ts_city_read(text + 8);
    uint64_t c = ts_city_read(text + size - 8) * TS_CITY_K2;
    uint64_t d = ts_city_read(text + size - 16) * TS_CITY_K0;
    return ts_city_merge(ts_city_rotate(a - b, 43) + ts_city_rotate(c, 30) + d,
                         a + ts_city_rotate(b ^ TS_CITY_K3, 20) - c + size);
}

/* Mixes `seed`, the two words at `middle` and `last`. */
static inline ts_city_pair ts_city_half(uint64_t seed, const unsigned char *middle, uint64_t last) {
    uint64_t once = seed + ts_city_read(middle), twice = once + ts_city_read(middle + 8);
    ts_city_pair mixed;
    mixed.first = twice + last;
    mixed.second = ts_city_rotate(seed + last, 52) + ts_city_rotate(twice, 31) +
                   ts_city_rotate(seed, 37) + ts_city_rotate(once, 7);
    return mixed;
}

static inline uint64_t ts_city_up_to_64(const unsigned char *text, size_t size) {
    const unsigned char *end = text + size;
    ts_city_pair front =
        ts_city_half(ts_city_read(text) + (size + ts_city_read(end - 16)) * TS_CITY_K0, text + 8,
                     ts_city_read(text + 24));
    ts_city_pair back = ts_city_half(ts_city_read(text + 16) + ts_city_read(end - 32), end - 24,
                                     ts_city_read(end - 8));
    uint64_t both = ts_city_fold((front.first + back.second) * TS_CITY_K2 +
                                 (back.first + front.second) * TS_CITY_K0);
    return ts_city_fold(both * TS_CITY_K0 + front.second) * TS_CITY_K2;
}

/* Mixes 32 bytes with two seeds. */
static inline ts_city_pair ts_city_chunk(const unsigned char *at, uint64_t a, uint64_t b) {
    uint64_t head = a + ts_city_read(at), last = ts_city_read(at + 24);
    uint64_t body = head + ts_city_read(at + 8) + ts_city_read(at + 16);
    ts_city_pair mixed;
    mixed.first = body + last;
    mixed.second = ts_city_rotate(b + head + last, 21) + ts_city_rotate(body, 44) + head;
    return mixed;
}

static inline uint64_t ts_city_long(const unsigned char *text, size_t size) {
    const unsigned char *end = text + size;
    uint64_t y = ts_city_read(end - 16) ^ TS_CITY_K1, z = ts_city_read(end - 56) ^ TS_CITY_K0;
    ts_city_pair v = ts_city_chunk(end - 64, size, y);
    ts_city_pair w = ts_city_chunk(end - 32, size * TS_CITY_K1, TS_CITY_K0);
    z += ts_city_fold(v.second) * TS_CITY_K1;
    uint64_t x = ts_city_rotate(z + ts_city_read(text), 39) * TS_CITY_K1;
    y = ts_city_rotate(y, 33) * TS_CITY_K1;
    for (size_t chunks = (size - 1) / 64; chunks > 0; chunks--, text += 64) {
        uint64_t next_z =
            ts_city_rotate(x + y + v.first + ts_city_read(text + 16), 37) * TS_CITY_K1;
        next_z ^= w.second;
        y = ts_city_rotate(y + v.second + ts_city_read(text + 48), 42) * TS_CITY_K1 ^ v.first;
        x = ts_city_rotate(z ^ w.first, 33);
        v = ts_city_chunk(text, v.second * TS_CITY_K1, next_z + w.first);
        w = ts_city_chunk(text + 32, x + w.second, y);
        z = next_z;
    }
    return ts_city_merge(ts_city_merge(v.first, w.first) + ts_city_fold(y) * TS_CITY_K1 + z,
                         ts_city_merge(v.second, w.second) + x);
}

static inline uint32_t ts_hash_text(const char *text, size_t size) {
    const unsigned char *bytes = (const unsigned char *)text;
    if (size <= 16) return (uint32_t)ts_city_up_to_16(bytes, size);
    if (size <= 32) return (uint32_t)ts_city_up_to_32(bytes, size);
    return (uint32_t)(size <= 64 ? ts_city_up_to_64(bytes, size) : ts_city_long(bytes, size));
}

/* A whole number is hashed as its decimal text. */
static inline uint32_t ts_hash_integer(int64_t number) {
    char digits[20];
    size_t first = sizeof digits;
    uint64_t rest = number < 0 ? 0 - (uint64_t)number : (uint64_t)number;
    do digits[--first] = (char)('0' + rest % 10);
    while ((rest /= 10) != 0);
    if (number < 0) digits[--first] = '-';
    return ts_hash_text(digits + first, sizeof digits - first);
}
