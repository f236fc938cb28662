/* The Arrow C data and stream interfaces:
 * https://arrow.apache.org/docs/format/CDataInterface.html */

#pragma once

#include <stdint.h>
#include <string.h>

typedef struct arrow_schema {
    const char *format, *name, *metadata;
    int64_t flags, child_count;
    struct arrow_schema **children, *dictionary;
    void (*release)(struct arrow_schema *);
    void *private_data;
} arrow_schema;

typedef struct arrow_array {
    int64_t length, null_count, offset, buffer_count, child_count;
    const void **buffers;
    struct arrow_array **children, *dictionary;
    void (*release)(struct arrow_array *);
    void *private_data;
} arrow_array;

typedef struct arrow_stream {
    int (*get_schema)(struct arrow_stream *, arrow_schema *);
    int (*get_next)(struct arrow_stream *, arrow_array *);
    const char *(*get_last_error)(struct arrow_stream *);
    void (*release)(struct arrow_stream *);
    void *private_data;
} arrow_stream;

/* An item of a string view array. Up to 12 bytes are stored inline, starting at `prefix`. */
typedef struct {
    int32_t size;
    char prefix[4];
    int32_t buffer_index, offset;
} arrow_view;

enum { ARROW_MAX_INLINE_BYTES = 12 };

static int32_t consume_int32(const char **cursor) {
    int32_t value;
    memcpy(&value, *cursor, sizeof value);
    *cursor += sizeof value;
    return value;
}

/* An extension type has its storage type's format, but its values mean something else. */
static int is_extension_type(const arrow_schema *schema) {
    static const char key[] = "ARROW:extension:name";
    const char *cursor = schema->metadata;
    for (int32_t pair_count = cursor ? consume_int32(&cursor) : 0; pair_count > 0; pair_count--) {
        const int32_t key_size = consume_int32(&cursor);
        if (key_size == sizeof key - 1 && memcmp(cursor, key, sizeof key - 1) == 0) return 1;
        cursor += key_size;
        const int32_t value_size = consume_int32(&cursor);
        cursor += value_size;
    }
    return 0;
}
