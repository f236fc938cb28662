/* Encodes a Python dict as a row, with the tables of treesmith/runtime/inputs/record_layout.py.
 *
 * Only exact names and cells of exact types are accepted. A function returns 0 for anything else,
 * possibly with an exception set, and Python then applies its own rules. Cells are borrowed
 * references: the GIL is held, and a cell is not used after Python code has run. */

#pragma once

#include "../cityhash.h"
#include "../engine/job.h"
#include "python_api.h"

enum field_kind { FIELD_UNUSED, FIELD_NUMBER, FIELD_CATEGORY, FIELD_HASHED };

typedef struct {
    py_object *name;
    py_object *table; /* a dict of codes, or a set of known hashes, or None */
    py_object *encode_unseen; /* a function of a cell that `table` lacks */
    double absent_value;
    int kind, is_required, none_is_missing, rejects_unseen;
} record_field;

typedef struct {
    py_object *array_type, *number_types, *unsupported_scalar_types; /* a type, and two tuples */
    size_t field_count;
    ptrdiff_t min_unknown_rows;
    int accepts_keys, allows_extra_keys, accepts_columns, accepts_float32, accepts_integers;
    int has_hashes;
    record_field *fields;
} record_layout;

typedef union {
    double number;
    int32_t hash;
} encoded_cell;

static treesmith_type get_cell_type(const record_field *field) {
    return field->kind == FIELD_HASHED ? TREESMITH_ENCODED : TREESMITH_FLOAT64;
}

static int parse_record_layout(py_object *source, record_layout *layout) {
    py_object *fields;
    if (!python.PyArg_ParseTuple(source, "OOOnppppp", &fields, &layout->number_types,
                                 &layout->unsupported_scalar_types, &layout->min_unknown_rows,
                                 &layout->accepts_keys, &layout->allows_extra_keys,
                                 &layout->accepts_columns, &layout->accepts_float32,
                                 &layout->accepts_integers))
        return 0;
    for (size_t i = 0; i < layout->field_count; i++) {
        record_field *field = layout->fields + i;
        py_object *item = python.PyTuple_GetItem(fields, (ptrdiff_t)i);
        if (!item || !python.PyArg_ParseTuple(item, "OipdpOOp", &field->name, &field->kind,
                                              &field->is_required, &field->absent_value,
                                              &field->none_is_missing, &field->table,
                                              &field->encode_unseen, &field->rejects_unseen))
            return 0;
        layout->has_hashes |= field->kind == FIELD_HASHED;
    }
    return 1;
}

TS_NOINLINE int contains_type(py_object *types, py_object *type) {
    for (ptrdiff_t i = 0, count = python.PyTuple_Size(types); i < count; i++)
        if (type == python.PyTuple_GetItem(types, i)) return 1;
    return 0;
}

/* Rejects a magnitude at which an integer may have been rounded. */
static int convert_number(py_object *cell, double *number) {
    *number = python.PyFloat_AsDouble(cell);
    return !(__builtin_fabs(*number) >= 0x1p53) && !(*number == -1 && python.PyErr_Occurred());
}

TS_INLINE int encode_number_cell(const record_layout *layout, py_object *cell, double *number) {
    py_object *type = python.Py_TYPE(cell);
    if (type == python.PyFloat_Type) *number = python.PyFloat_AsDouble(cell);
    else if (cell == PY_NONE) *number = __builtin_nan("");
    else return contains_type(layout->number_types, type) && convert_number(cell, number);
    return 1;
}

/* Return a new reference to the result of `encode_unseen`, which holds `cell` during the call. */
static py_object *encode_unseen_cell(const record_field *field, py_object *cell) {
    if (python.PyErr_Occurred()) return NULL;
    return python.PyObject_CallFunction(field->encode_unseen, "(O)", cell);
}

TS_NOINLINE int encode_category_cell(const record_layout *layout, const record_field *field,
                                     py_object *cell, double *code) {
    py_object *type = python.Py_TYPE(cell);
    if (type != python.PyUnicode_Type && cell != PY_NONE) {
        if (!contains_type(layout->number_types, type) || !convert_number(cell, code)) return 0;
        if (*code != *code) return 1;
    }
    py_object *match = python.PyDict_GetItemWithError(field->table, cell);
    py_object *unseen_code = match ? NULL : encode_unseen_cell(field, cell);
    if (!match && !unseen_code) return 0;
    *code = python.PyFloat_AsDouble(match ? match : unseen_code);
    python.Py_DecRef(unseen_code);
    return 1;
}

TS_NOINLINE uint32_t hash_text(const char *text, size_t size) { return ts_hash_text(text, size); }

/* Python rejects a long column without any known hash, so C requires one in the first row. */
static int allows_unknown(const record_layout *layout, size_t row, size_t row_count) {
    return row > 0 || row_count < (size_t)layout->min_unknown_rows;
}

TS_NOINLINE int encode_hashed_cell(const record_field *field, py_object *cell, int may_be_unknown,
                                   int32_t *hash) {
    py_object *type = python.Py_TYPE(cell);
    if (type == python.PyUnicode_Type) {
        ptrdiff_t size;
        const char *text = python.PyUnicode_AsUTF8AndSize(cell, &size);
        if (!text) return 0;
        *hash = (int32_t)hash_text(text, (size_t)size);
    } else {
        double number;
        if (type != python.PyLong_Type || !convert_number(cell, &number)) return 0;
        *hash = (int32_t)ts_hash_integer((int64_t)number);
    }
    if (field->table == PY_NONE) return 1;
    py_object *key = python.PyLong_FromSsize_t(*hash);
    const int is_known = key && python.PySet_Contains(field->table, key) == 1;
    python.Py_DecRef(key);
    if (is_known || !may_be_unknown) return is_known;
    py_object *replacement = encode_unseen_cell(field, cell);
    const int keeps_hash = replacement == PY_NONE;
    python.Py_DecRef(replacement);
    return keeps_hash;
}

TS_INLINE int encode_cell(const record_layout *layout, const record_field *field, py_object *cell,
                          int may_be_unknown, encoded_cell *encoded) {
    if (field->kind == FIELD_NUMBER) return encode_number_cell(layout, cell, &encoded->number);
    if (field->kind == FIELD_CATEGORY)
        return encode_category_cell(layout, field, cell, &encoded->number);
    if (field->kind == FIELD_HASHED)
        return encode_hashed_cell(field, cell, may_be_unknown, &encoded->hash);
    encoded->number = field->absent_value;
    /* An unused feature's column may still set the row count. */
    return python.Py_TYPE(cell) == python.PyUnicode_Type || !python.PySequence_Check(cell);
}

typedef struct {
    py_object *dict;
    ptrdiff_t position, matched_count;
    int is_out_of_order;
} dict_cursor;

/* Return the borrowed value of the next field, or NULL if it is absent or the lookup raised. While
 * the keys are the interned names in order, iteration is cheaper than lookup. */
TS_INLINE py_object *find_next_value(dict_cursor *cursor, const record_field *field) {
    py_object *key, *value;
    cursor->is_out_of_order = cursor->is_out_of_order ||
                              !python.PyDict_Next(cursor->dict, &cursor->position, &key, &value) ||
                              key != field->name;
    if (cursor->is_out_of_order) value = python.PyDict_GetItemWithError(cursor->dict, field->name);
    cursor->matched_count += value != NULL;
    return value;
}

static int has_valid_keys(const record_layout *layout, const dict_cursor *cursor) {
    return layout->allows_extra_keys || cursor->matched_count == python.PyDict_Size(cursor->dict);
}

TS_NOINLINE int encode_record(const record_layout *layout, py_object *record, int may_be_unknown,
                              encoded_cell *row) {
    if (python.Py_TYPE(record) != python.PyDict_Type) return 0;
    dict_cursor cursor = {.dict = record};
    for (size_t i = 0; i < layout->field_count; i++) {
        const record_field *field = layout->fields + i;
        py_object *cell = find_next_value(&cursor, field);
        if (cell) {
            if (!encode_cell(layout, field, cell, may_be_unknown, row + i)) return 0;
        } else {
            if (field->is_required || python.PyErr_Occurred()) return 0;
            row[i].number = field->absent_value;
        }
    }
    return has_valid_keys(layout, &cursor);
}
