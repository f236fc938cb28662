/* Encodes a data frame, or a dict of columns and scalars, as a job's columns.
 *
 * As in python_records.h, a function returns 0 for anything unusual, possibly with an exception
 * set. A float column without nulls is not copied, and a scalar becomes a column with stride 0. */

#pragma once

#include "python_records.h"
#include "python_vectors.h"

enum { MAX_CACHE_ENTRIES = 2048 };

/* What keeps the memory of one or more columns valid until close_batch. */
typedef struct {
    py_object *object;
    py_buffer buffer;
    arrow_schema schema;
    arrow_array array;
} open_block;

typedef struct {
    byte_span key;
    encoded_cell value;
} cache_entry;

typedef struct {
    const record_layout *layout;
    size_t row_count, block_count, cache_size;
    treesmith_column *columns;
    open_block *blocks;
    encoded_cell *scalars, *cells, *free_cells;
    cache_entry *cache;
} column_batch;

TS_NOINLINE int open_batch(column_batch *batch, const record_layout *layout, size_t block_count) {
    const size_t count = layout->field_count;
    *batch = (column_batch){.layout = layout};
    batch->scalars = python.PyMem_Calloc(
        1, count * (sizeof(encoded_cell) + sizeof(treesmith_column)) +
               block_count * sizeof(open_block));
    if (!batch->scalars) return 0;
    batch->blocks = (open_block *)(batch->scalars + count);
    batch->columns = (treesmith_column *)(batch->blocks + block_count);
    batch->block_count = block_count;
    return 1;
}

TS_NOINLINE void close_batch(column_batch *batch) {
    /* A release callback may run Python code, which must not see a pending exception. */
    py_object *exception = python.PyErr_GetRaisedException();
    for (size_t i = 0; i < batch->block_count; i++) {
        open_block *block = batch->blocks + i;
        if (!block->object) continue;
        if (block->buffer.owner) python.PyBuffer_Release(&block->buffer);
        if (block->array.release) block->array.release(&block->array);
        if (block->schema.release) block->schema.release(&block->schema);
        python.Py_DecRef(block->object);
    }
    python.PyMem_Free(batch->scalars);
    python.PyMem_Free(batch->cells);
    python.PyErr_SetRaisedException(exception);
}

/* Describe column `index` of a NumPy array, a list or the capsule of an Arrow stream. If the column
 * is dictionary-encoded, `items` are its indices; otherwise `dictionary` is left as it is. */
TS_NOINLINE int open_column(const record_layout *layout, open_block *block, py_object *object,
                            size_t index, vector *items, vector *dictionary) {
    py_object *type = python.Py_TYPE(object);
    const int is_open = block->object != NULL;
    if (!is_open) block->object = python.Py_NewRef(object);
    if (type == python.PyList_Type) {
        *items = (vector){
            .type = ITEM_LIST, .list = object, .length = (size_t)python.PyList_Size(object)};
        return 1;
    }
    if (type == layout->array_type)
        return (is_open ||
                python.PyObject_GetBuffer(object, &block->buffer, PY_BUFFER_RECORDS_RO) == 0) &&
               describe_buffer(&block->buffer, index, items);
    const arrow_schema *schema = &block->schema;
    const arrow_array *array = &block->array;
    if (!is_open) {
        arrow_stream *stream = python.PyCapsule_GetPointer(object, "arrow_array_stream");
        if (!stream || !stream->release || stream->get_schema(stream, &block->schema) ||
            stream->get_next(stream, &block->array) || !array->release)
            return 0;
    }
    if (strcmp(schema->format, "+s") == 0 && index != SIZE_MAX) {
        if (index >= (size_t)array->child_count || array->offset) return 0;
        schema = schema->children[index], array = array->children[index];
    }
    return describe_arrow_array(schema, array, items) &&
           (!schema->dictionary ||
            (dictionary && !schema->dictionary->dictionary &&
             describe_arrow_array(schema->dictionary, array->dictionary, dictionary)));
}

/* Return memory for a column's cells. The first call allocates it for all, and for the cache. */
static encoded_cell *allocate_column(column_batch *batch) {
    if (!batch->cells) {
        const size_t cell_count = batch->row_count * batch->layout->field_count;
        batch->cache_size = 1;
        while (batch->cache_size < ts_min(2 * batch->row_count, MAX_CACHE_ENTRIES))
            batch->cache_size *= 2;
        batch->cells = python.PyMem_Malloc(cell_count * sizeof(encoded_cell) +
                                           batch->cache_size * sizeof(cache_entry));
        if (!batch->cells) return NULL;
        batch->free_cells = batch->cells;
        batch->cache = (cache_entry *)(batch->cells + cell_count);
    }
    batch->free_cells += batch->row_count;
    return batch->free_cells - batch->row_count;
}

/* Encode one row through a Python object. A negative dictionary index is missing, as in pandas. */
TS_NOINLINE int encode_item(const column_batch *batch, const record_field *field,
                            const vector *items, const vector *dictionary, size_t row,
                            encoded_cell *encoded) {
    double index = (double)row;
    if (dictionary && (!is_numeric(items) || !read_numbers(items, row, 1, &index) ||
                       index >= (double)dictionary->length))
        return 0;
    py_object *cell = index >= 0 ? create_cell(dictionary ? dictionary : items, (size_t)index)
                                 : python.Py_NewRef(PY_NONE);
    const int is_encoded =
        cell && (cell != PY_NONE || field->none_is_missing) &&
        encode_cell(batch->layout, field, cell, allows_unknown(batch->layout, row, batch->row_count),
                    encoded);
    python.Py_DecRef(cell);
    return is_encoded;
}

/* Encode categories or objects. A direct-mapped cache spares repeated items their Python lookup. */
static int encode_items(const column_batch *batch, const record_field *field, const vector *items,
                        const vector *dictionary, encoded_cell *cells) {
    const int is_cacheable = items->type != ITEM_LIST && items->type != ITEM_BIT;
    if (is_cacheable) memset(batch->cache, 0, batch->cache_size * sizeof *batch->cache);
    for (size_t row = 0; row < batch->row_count; row++) {
        if (!is_cacheable || is_null(items, row)) {
            if (!encode_item(batch, field, items, dictionary, row, cells + row)) return 0;
            continue;
        }
        const byte_span key = get_item_bytes(items, row);
        cache_entry *entry =
            batch->cache + (hash_text(key.data, key.size) & (batch->cache_size - 1));
        if (!entry->key.data || entry->key.size != key.size ||
            memcmp(entry->key.data, key.data, key.size) != 0) {
            if (!encode_item(batch, field, items, dictionary, row, &entry->value)) return 0;
            entry->key = key;
        }
        cells[row] = entry->value;
    }
    return 1;
}

/* Whether the numbers in `cells` mean what they would in a float64 NumPy array. */
static int validate_numbers(const column_batch *batch, const record_field *field,
                            const vector *items, const encoded_cell *cells) {
    const int is_hashed = field->kind == FIELD_HASHED;
    if (!is_hashed && (field->none_is_missing || !items->is_arrow)) return 1;
    const double limit = is_hashed ? 0x1p53 : __builtin_inf();
    for (size_t row = 0; row < batch->row_count; row++)
        if (!(__builtin_fabs(cells[row].number) < limit)) return 0;
    encoded_cell first;
    return !is_hashed || allows_unknown(batch->layout, 0, batch->row_count) ||
           encode_item(batch, field, items, NULL, 0, &first);
}

TS_NOINLINE int encode_column(column_batch *batch, size_t feature, const vector *items,
                              const vector *dictionary) {
    const record_layout *layout = batch->layout;
    const record_field *field = layout->fields + feature;
    const item_type type = dictionary ? dictionary->type : items->type;
    const int is_float = type == ITEM_FLOAT32 || type == ITEM_FLOAT64;
    if (items->length != batch->row_count || (dictionary && field->kind == FIELD_NUMBER) ||
        (type == ITEM_FLOAT32 && !layout->accepts_float32) ||
        (type <= ITEM_BIT && !is_float && !layout->accepts_integers))
        return 0;
    treesmith_column *column = batch->columns + feature;
    if (field->kind == FIELD_NUMBER && is_float && !items->validity &&
        (field->none_is_missing || !items->is_arrow)) {
        *column = (treesmith_column){items->data, items->stride,
                                     type == ITEM_FLOAT32 ? TREESMITH_FLOAT32 : TREESMITH_FLOAT64};
        return 1;
    }
    encoded_cell *cells = allocate_column(batch);
    *column = (treesmith_column){cells, sizeof *cells, TREESMITH_FLOAT64};
    if (!cells) return 0;
    /* The engine hashes integers itself, and rejects fractions. */
    const int keeps_numbers =
        field->kind == FIELD_NUMBER || (field->kind == FIELD_HASHED && !field->rejects_unseen);
    if (keeps_numbers && !dictionary && is_numeric(items))
        return read_numbers(items, 0, batch->row_count, &cells->number) &&
               validate_numbers(batch, field, items, cells);
    column->type = get_cell_type(field);
    return encode_items(batch, field, items, dictionary, cells);
}

/* Broadcast `cell`, or the feature's absent value if it is NULL. */
TS_NOINLINE int encode_scalar(column_batch *batch, size_t feature, py_object *cell) {
    const record_layout *layout = batch->layout;
    const record_field *field = layout->fields + feature;
    encoded_cell *encoded = batch->scalars + feature;
    batch->columns[feature] = (treesmith_column){encoded, 0, get_cell_type(field)};
    if (cell && field->kind != FIELD_UNUSED)
        return !contains_type(layout->unsupported_scalar_types, python.Py_TYPE(cell)) &&
               encode_cell(layout, field, cell, 1, encoded);
    encoded->number = field->absent_value;
    return !field->is_required;
}

/* The caller closes `batch`, whatever the result. */
static int encode_dict(column_batch *batch, const record_layout *layout, py_object *dict,
                       size_t max_rows) {
    if (!open_batch(batch, layout, layout->field_count)) return 0;
    dict_cursor cursor = {.dict = dict};
    for (size_t i = 0; i < layout->field_count; i++) {
        py_object *value = find_next_value(&cursor, layout->fields + i);
        if (!value && python.PyErr_Occurred()) return 0;
        py_object *type = value ? python.Py_TYPE(value) : NULL;
        if (layout->fields[i].kind == FIELD_UNUSED ||
            (type != layout->array_type && type != python.PyList_Type)) {
            if (!encode_scalar(batch, i, value)) return 0;
            continue;
        }
        vector items;
        if (!open_column(layout, batch->blocks + i, value, SIZE_MAX, &items, NULL)) return 0;
        if (!batch->row_count) batch->row_count = items.length;
        if (!items.length || items.length > max_rows || !encode_column(batch, i, &items, NULL))
            return 0;
    }
    return batch->row_count && has_valid_keys(layout, &cursor);
}

/* Return `list[index]` as an integer. If that fails, it is SIZE_MAX, with an exception set. */
TS_NOINLINE size_t get_list_index(py_object *list, size_t index) {
    py_object *item = python.PyList_GetItem(list, (ptrdiff_t)index);
    return item ? (size_t)python.PyLong_AsSsize_t(item) : SIZE_MAX;
}

/* `frame` holds each feature's column index, and a tuple of the only row's cells. */
static int encode_frame_row(const record_layout *layout, py_object *frame, encoded_cell *row) {
    py_object *indices = python.PyTuple_GetItem(frame, 0), *cells = python.PyTuple_GetItem(frame, 1);
    for (size_t i = 0; i < layout->field_count; i++) {
        const record_field *field = layout->fields + i;
        row[i].number = field->absent_value;
        if (field->kind == FIELD_UNUSED) continue;
        py_object *cell = python.PyTuple_GetItem(cells, (ptrdiff_t)get_list_index(indices, i));
        if (!cell || !encode_cell(layout, field, cell, 1, row + i)) return 0;
    }
    return 1;
}

/* `frame` holds each feature's column index, the row count, and the items of a FrameBlocks
 * (treesmith/runtime/inputs/frames/base.py). Its lists are never modified.
 * The caller closes `batch`, whatever the result. */
static int encode_frame(column_batch *batch, const record_layout *layout, py_object *frame,
                        size_t max_rows) {
    py_object *indices, *blocks, *block_indices, *offsets;
    ptrdiff_t row_count;
    if (!python.PyArg_ParseTuple(frame, "OnOOO", &indices, &row_count, &blocks, &block_indices,
                                 &offsets) ||
        row_count < 1 || (size_t)row_count > max_rows ||
        !open_batch(batch, layout, 2 * (size_t)python.PyList_Size(blocks)))
        return 0;
    batch->row_count = (size_t)row_count;
    for (size_t i = 0; i < layout->field_count; i++) {
        if (layout->fields[i].kind == FIELD_UNUSED ||
            python.PyList_GetItem(indices, (ptrdiff_t)i) == PY_NONE) {
            if (!encode_scalar(batch, i, NULL)) return 0;
            continue;
        }
        const size_t column = get_list_index(indices, i);
        const size_t block_index = get_list_index(block_indices, column);
        py_object *object = python.PyList_GetItem(blocks, (ptrdiff_t)block_index);
        if (!object) return 0;
        open_block *block = batch->blocks + 2 * block_index;
        vector items, dictionary = {.type = ITEM_UNSUPPORTED};
        if (python.Py_TYPE(object) == python.PyTuple_Type) {
            py_object *values;
            if (!python.PyArg_ParseTuple(object, "OO", &object, &values) ||
                !open_column(layout, block + 1, values, SIZE_MAX, &dictionary, NULL))
                return 0;
        }
        if (!open_column(layout, block, object, get_list_index(offsets, column), &items,
                         &dictionary) ||
            !encode_column(batch, i, &items,
                           dictionary.type == ITEM_UNSUPPORTED ? NULL : &dictionary))
            return 0;
    }
    return 1;
}
