/* Reads the items of a NumPy array, an Arrow array or a list through one description. */

#pragma once

#include "../engine/job.h"
#include "arrow.h"
#include "python_api.h"

typedef enum {
    ITEM_FLOAT32, ITEM_FLOAT64, ITEM_INT8, ITEM_UINT8, ITEM_INT16, ITEM_UINT16, ITEM_INT32,
    ITEM_UINT32, ITEM_INT64, ITEM_UINT64, ITEM_BOOLEAN, ITEM_BIT,
    ITEM_STRING, ITEM_LARGE_STRING, ITEM_STRING_VIEW, ITEM_OBJECT, ITEM_LIST,
    ITEM_UNSUPPORTED
} item_type;

/* By item_type: the size of an item or string offset, and its format in each protocol. */
static const uint8_t item_sizes[] = {4, 8, 1, 1, 2, 2, 4, 4, 8, 8, 1, 0, 4, 8, 16, sizeof(void *)};
static const char buffer_formats[] = "fdbBhHiIqQ?    O", arrow_formats[] = "fgcCsSiIlL buU";

typedef struct {
    item_type type;
    const char *data;
    ptrdiff_t stride;
    size_t length;
    py_object *list;
    /* Only for Arrow: */
    const uint8_t *validity;
    size_t bit_offset;
    const char *const *text_buffers;
    int is_arrow;
} vector;

typedef struct {
    const char *data;
    size_t size;
} byte_span;

static item_type find_item_type(const char *formats, char format) {
    for (int type = 0; formats[type]; type++)
        if (formats[type] == format) return (item_type)type;
    return ITEM_UNSUPPORTED;
}

/* Describe a one-dimensional array, or row `index` of a two-dimensional one. */
TS_NOINLINE int describe_buffer(const py_buffer *buffer, size_t index, vector *items) {
    const int last = buffer->dimension_count - 1;
    char format = buffer->format[0];
    if (format == 'l') format = buffer->item_size == 8 ? 'q' : 'i';
    if (format == 'L') format = buffer->item_size == 8 ? 'Q' : 'I';
    if (buffer->format[1] || (last != 0 && (last != 1 || index >= (size_t)buffer->shape[0])))
        return 0;
    *items = (vector){.type = find_item_type(buffer_formats, format),
                      .data = (char *)buffer->data + (ptrdiff_t)index * last * buffer->strides[0],
                      .stride = buffer->strides[last],
                      .length = (size_t)buffer->shape[last]};
    return items->type != ITEM_UNSUPPORTED;
}

/* For a dictionary array, this describes the indices. */
TS_NOINLINE int describe_arrow_array(const arrow_schema *schema, const arrow_array *array,
                                     vector *items) {
    const item_type type = strcmp(schema->format, "vu") == 0 ? ITEM_STRING_VIEW
                           : schema->format[1]               ? ITEM_UNSUPPORTED
                                               : find_item_type(arrow_formats, schema->format[0]);
    if (type == ITEM_UNSUPPORTED || is_extension_type(schema) || !array->buffers[1]) return 0;
    const ptrdiff_t stride = item_sizes[type];
    *items = (vector){.type = type,
                      .data = (const char *)array->buffers[1] + array->offset * stride,
                      .stride = stride,
                      .length = (size_t)array->length,
                      .validity = array->null_count ? array->buffers[0] : NULL,
                      .bit_offset = (size_t)array->offset,
                      .text_buffers = (const char *const *)array->buffers + 2,
                      .is_arrow = 1};
    return !stride || (uintptr_t)items->data % ts_min((size_t)stride, 8) == 0;
}

static int is_numeric(const vector *items) { return items->type <= ITEM_BIT; }

static int get_bit(const void *bits, size_t index) {
    return ((const uint8_t *)bits)[index / 8] >> index % 8 & 1;
}

static int is_null(const vector *items, size_t index) {
    return items->validity && !get_bit(items->validity, items->bit_offset + index);
}

static const void *get_item(const vector *items, size_t index) {
    return items->data + (ptrdiff_t)index * items->stride;
}

/* Read `count` items from `first` on, with NaN for null. Returns 0 if an integer may be rounded. */
TS_NOINLINE int read_numbers(const vector *source, size_t first, size_t count,
                             double *restrict numbers) {
    const vector items = *source;
#define READ_NUMBERS(value)                        \
    for (size_t i = 0; i < count; i++) {           \
        TS_KEEP_SCALAR(i);                         \
        numbers[i] = (double)(value);              \
    }                                              \
    break
#define ITEM(type) (*(const type *)get_item(&items, first + i))
    switch (items.type) {
    case ITEM_FLOAT32: READ_NUMBERS(ITEM(float));
    case ITEM_FLOAT64: READ_NUMBERS(ITEM(double));
    case ITEM_INT8: READ_NUMBERS(ITEM(int8_t));
    case ITEM_UINT8: READ_NUMBERS(ITEM(uint8_t));
    case ITEM_INT16: READ_NUMBERS(ITEM(int16_t));
    case ITEM_UINT16: READ_NUMBERS(ITEM(uint16_t));
    case ITEM_INT32: READ_NUMBERS(ITEM(int32_t));
    case ITEM_UINT32: READ_NUMBERS(ITEM(uint32_t));
    case ITEM_INT64: READ_NUMBERS(ITEM(int64_t));
    case ITEM_UINT64: READ_NUMBERS(ITEM(uint64_t));
    case ITEM_BOOLEAN: READ_NUMBERS(ITEM(uint8_t) != 0);
    default: READ_NUMBERS(get_bit(items.data, items.bit_offset + first + i));
    }
#undef ITEM
#undef READ_NUMBERS
    for (size_t i = 0; items.validity && i < count; i++)
        if (is_null(&items, first + i)) numbers[i] = __builtin_nan("");
    for (size_t i = 0; (items.type == ITEM_INT64 || items.type == ITEM_UINT64) && i < count; i++)
        if (__builtin_fabs(numbers[i]) >= 0x1p53) return 0;
    return 1;
}

/* Return a string's UTF-8, or the bytes of a fixed-size item. */
TS_INLINE byte_span get_item_bytes(const vector *items, size_t index) {
    const void *item = get_item(items, index);
    const int32_t *offsets = item;
    const int64_t *large_offsets = item;
    const arrow_view *view = item;
    switch (items->type) {
    case ITEM_STRING:
        return (byte_span){items->text_buffers[0] + offsets[0], (size_t)(offsets[1] - offsets[0])};
    case ITEM_LARGE_STRING:
        return (byte_span){items->text_buffers[0] + large_offsets[0],
                           (size_t)(large_offsets[1] - large_offsets[0])};
    case ITEM_STRING_VIEW:
        return (byte_span){view->size <= ARROW_MAX_INLINE_BYTES
                               ? (const char *)item + offsetof(arrow_view, prefix)
                               : items->text_buffers[view->buffer_index] + view->offset,
                           (size_t)view->size};
    default: return (byte_span){item, item_sizes[items->type]};
    }
}

/* Return a new reference to an item as a Python object, or NULL. Null is None. */
TS_NOINLINE py_object *create_cell(const vector *items, size_t index) {
    if (is_null(items, index)) return python.Py_NewRef(PY_NONE);
    if (items->type == ITEM_LIST) return python.PyList_GetItemRef(items->list, (ptrdiff_t)index);
    if (items->type == ITEM_OBJECT) {
        py_object *cell;
        memcpy(&cell, get_item(items, index), sizeof cell);
        return cell ? python.Py_NewRef(cell) : NULL;
    }
    if (!is_numeric(items)) {
        const byte_span text = get_item_bytes(items, index);
        return python.PyUnicode_DecodeUTF8(text.data, (ptrdiff_t)text.size, NULL);
    }
    double number;
    if (!read_numbers(items, index, 1, &number)) return NULL;
    if (number != number && items->is_arrow) return python.Py_NewRef(PY_NONE);
    const int is_integer = __builtin_fabs(number) < 0x1p53 && number == (double)(int64_t)number;
    return is_integer ? python.PyLong_FromDouble(number) : python.PyFloat_FromDouble(number);
}
