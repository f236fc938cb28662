/* Encodes the values of a C caller's record, and detects codes that were passed as values. */

#pragma once

#include "../cityhash.h"
#include "../engine/job.h"

/* The rule for other spellings follows treesmith/runtime/inputs/categories.py. */
#define MAX_RESPELLED_BYTES 256
#define MAX_RESPELLED_HASHES 4096

/* Binary search for `text` among a feature's category names. Returns its code, or -1. */
static int32_t find_name(const ts_plan *plan, const ts_feature *feature, const char *text,
                         size_t size) {
    const ts_name *first = PLAN_TABLE(plan, ts_name, plan->names) + feature->first_name;
    for (const ts_name *end = first + feature->names; first < end;) {
        const ts_name *name = first + (end - first) / 2;
        int order = memcmp(text, PLAN_TABLE(plan, char, plan->texts) + name->text_start,
                           ts_min(size, name->text_size));
        if (order == 0 && size == name->text_size) return name->code;
        if (order < 0 || (order == 0 && size < name->text_size)) end = name;
        else first = name + 1;
    }
    return -1;
}

/* Binary search for `number` among a feature's numeric categories or known hashes, each first
 * rounded to `type`. Returns NULL if it is not among them. */
static const ts_number *find_number(const ts_plan *plan, const ts_feature *feature, double number,
                                    treesmith_type type) {
    const ts_number *first = PLAN_TABLE(plan, ts_number, plan->numbers) + feature->first_number;
    for (const ts_number *end = first + feature->numbers; first < end;) {
        const ts_number *middle = first + (end - first) / 2;
        const double value = type == TREESMITH_FLOAT32 ? (float)middle->value : middle->value;
        if (value == number) return middle;
        if (number < value) end = middle;
        else first = middle + 1;
    }
    return NULL;
}

static int is_known_hash(const ts_plan *plan, const ts_feature *feature, uint32_t hash) {
    return find_number(plan, feature, (int32_t)hash, TREESMITH_FLOAT64) != NULL;
}

static int is_known_text(const ts_plan *plan, const ts_feature *feature, const char *text,
                         size_t size) {
    if (feature->kind == TS_HASHED) return is_known_hash(plan, feature, ts_hash_text(text, size));
    return find_name(plan, feature, text, size) >= 0;
}

static int is_space(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

static treesmith_value trim_text(treesmith_value value) {
    while (value.size && is_space(*value.text)) value.text++, value.size--;
    while (value.size && is_space(value.text[value.size - 1])) value.size--;
    return value;
}

/* Whether `text` becomes a known category when it is given another ASCII case. */
static int differs_in_case(const ts_plan *plan, const ts_feature *feature, const char *text,
                           size_t size) {
    enum { LOWER, UPPER, CAPITALIZED, TITLE, CASE_COUNT };
    char respelled[MAX_RESPELLED_BYTES];
    for (int style = LOWER; style < CASE_COUNT && size <= sizeof respelled; style++) {
        for (size_t i = 0, follows_letter = 0; i < size; i++) {
            const int lower = text[i] | 0x20, is_letter = lower >= 'a' && lower <= 'z';
            const int is_upper = style == UPPER || (style == CAPITALIZED && i == 0) ||
                                 (style == TITLE && !follows_letter);
            respelled[i] = is_letter ? (char)(lower - 0x20 * is_upper) : text[i];
            follows_letter = is_letter || text[i] & 0x80;
        }
        if (is_known_text(plan, feature, respelled, size)) return 1;
    }
    return 0;
}

/* A pipeline's encoder may know no category but the missing one. */
static int has_categories(const ts_feature *feature) {
    return feature->names || feature->unseen_code >= 0;
}

static treesmith_status encode_hash(const ts_plan *plan, const ts_feature *feature, uint32_t hash,
                                    int32_t *code) {
    *code = (int32_t)hash;
    const int is_refused = feature->refuses_unseen && !is_known_hash(plan, feature, hash);
    return is_refused ? TREESMITH_BAD_CATEGORY : TREESMITH_OK;
}

static treesmith_status encode_text(const ts_plan *plan, const ts_feature *feature,
                                    const char *text, size_t size, int32_t *code) {
    if (feature->kind == TS_HASHED)
        return encode_hash(plan, feature, ts_hash_text(text, size), code);
    if (feature->kind == TS_UNUSED) return *code = -1, TREESMITH_OK;
    if (!has_categories(feature)) return TREESMITH_BAD_ARGUMENT;
    if ((*code = find_name(plan, feature, text, size)) >= 0) return TREESMITH_OK;
    *code = feature->unseen_code;
    return feature->refuses_unseen ? TREESMITH_BAD_CATEGORY : TREESMITH_OK;
}

static int is_exact_integer(double number) {
    return number >= -0x1p53 && number <= 0x1p53 && number == (double)(int64_t)number;
}

/* `number` is the category's value, never its code. */
static treesmith_status encode_number(const ts_plan *plan, const ts_feature *feature, double number,
                                      int32_t *code) {
    if (feature->kind == TS_HASHED) {
        if (!is_exact_integer(number)) return TREESMITH_BAD_CATEGORY;
        return encode_hash(plan, feature, ts_hash_integer((int64_t)number), code);
    }
    const ts_number *match = find_number(plan, feature, number, TREESMITH_FLOAT64);
    *code = match ? match->code : feature->unseen_code;
    const int is_refused = !match && (feature->refuses_unseen || !feature->has_numeric_names);
    return is_refused ? TREESMITH_BAD_CATEGORY : TREESMITH_OK;
}

/* A record's value as a row holds it: a number, a category's code or hash, or NaN. */
static treesmith_status encode_value(const ts_plan *plan, const ts_feature *feature,
                                     treesmith_value value, double *encoded) {
    const int is_hashed = feature->kind == TS_HASHED, is_number = value.kind == TREESMITH_NUMBER;
    if (value.kind == TREESMITH_MISSING || feature->kind == TS_UNUSED ||
        (is_number && value.number != value.number)) {
        if (is_hashed && feature->names) {
            const ts_name *imputed = PLAN_TABLE(plan, ts_name, plan->names) + feature->first_name;
            const char *text = PLAN_TABLE(plan, char, plan->texts) + imputed->text_start;
            *encoded = (int32_t)ts_hash_text(text, imputed->text_size);
            return TREESMITH_OK;
        }
        const int is_null = value.kind == TREESMITH_MISSING && feature->null_code >= 0;
        *encoded = is_null ? feature->null_code : __builtin_nan("");
        return is_hashed ? TREESMITH_MISSING_VALUE : TREESMITH_OK;
    }
    if (is_number && !is_hashed && !has_categories(feature)) {
        *encoded = value.number;
        return feature->kind == TS_CATEGORY && plan->codes_unconfirmed ? TREESMITH_BAD_CATEGORY
                                                                       : TREESMITH_OK;
    }
    if (!is_number && (value.kind != TREESMITH_TEXT || !value.text)) return TREESMITH_BAD_ARGUMENT;
    const int may_respell = !is_number && feature->respells &&
                            (is_hashed ? feature->numbers <= MAX_RESPELLED_HASHES : feature->names);
    if (may_respell && !is_known_text(plan, feature, value.text, value.size)) {
        const treesmith_value trimmed = trim_text(value);
        if (is_known_text(plan, feature, trimmed.text, trimmed.size)) value = trimmed;
        else if (differs_in_case(plan, feature, trimmed.text, trimmed.size))
            return TREESMITH_BAD_CATEGORY;
    }
    int32_t code = feature->unseen_code;
    const treesmith_status status = is_number
                                        ? encode_number(plan, feature, value.number, &code)
                                        : encode_text(plan, feature, value.text, value.size, &code);
    *encoded = code < 0 && !is_hashed ? __builtin_nan("") : code;
    /* Unseen text may be another spelling of a numeric category, such as "3.0" for 3. */
    const int is_ambiguous = code == feature->unseen_code && feature->has_numeric_names;
    return !is_number && is_ambiguous ? TREESMITH_BAD_CATEGORY : status;
}

/* Whether a float column holds a result of encode_text that would be read as something else: the
 * hash of a known category, or -1 where that does not mean missing. */
static int would_misread_code(const ts_plan *plan, const ts_feature *feature,
                              treesmith_column column, size_t rows) {
    if (!feature->is_misreadable || column.type == TREESMITH_ENCODED) return 0;
    for (size_t row = 0; row < rows; row++) {
        const void *address = (const char *)column.data + (ptrdiff_t)row * column.stride;
        const double value =
            column.type == TREESMITH_FLOAT32 ? *(const float *)address : *(const double *)address;
        if (feature->kind != TS_HASHED
                ? value == -1
                : find_number(plan, feature, value, column.type) &&
                      !is_known_hash(plan, feature, ts_hash_integer((int64_t)value)))
            return 1;
    }
    return 0;
}
