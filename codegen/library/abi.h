#ifndef TREESMITH_ABI_VERSION
#define TREESMITH_ABI_VERSION 1

typedef enum {
    TREESMITH_OK = 0,
    TREESMITH_BAD_ARGUMENT = 1,    /* a null pointer, or an unknown type, result or feature */
    TREESMITH_SMALL_WORKSPACE = 2,
    TREESMITH_MISSING_VALUE = 3,   /* NaN, for a model whose library refuses it */
    TREESMITH_BAD_CATEGORY = 4,    /* unseen and refused, ambiguous, or a code in a float column */
    TREESMITH_WRONG_ANSWER = 5     /* the self-test failed */
} treesmith_status;

typedef enum {
    TREESMITH_FLOAT32 = 0,
    TREESMITH_FLOAT64 = 1,
    TREESMITH_ENCODED = 2          /* int32_t categories, as the library's encode function gives */
} treesmith_type;

typedef enum {
    TREESMITH_PREDICTION = 0,      /* OUTPUTS of the output type per row */
    TREESMITH_RAW = 1,             /* the same, before the link function */
    TREESMITH_CLASS_INDEX = 2,     /* LABELS of int32_t per row */
    TREESMITH_LEAVES = 3,          /* TREES of int32_t per row */
    TREESMITH_CONTRIBUTIONS = 4    /* SHAP values: OUTPUTS * (FEATURES + 1) of the output type per
                                      row; in batch calls, if the library was built to explain */
} treesmith_result;

/* One feature's values. Row i is `i * stride` bytes after `data`, and aligned for its type. */
typedef struct {
    const void *data;
    ptrdiff_t stride;
    treesmith_type type;
} treesmith_column;

#endif

/* Only pipelines give these. They have their own guard, so older headers can be included first. */
#ifndef TREESMITH_BAD_NUMBER
#define TREESMITH_BAD_NUMBER ((treesmith_status)6)  /* outside its feature's allowed values */
#define TREESMITH_MIXED_TYPES ((treesmith_status)7) /* float32 and float64 in one type group */
#endif

#ifndef TREESMITH_HAS_RECORDS
#define TREESMITH_HAS_RECORDS 1

typedef enum { TREESMITH_MISSING = 0, TREESMITH_NUMBER = 1, TREESMITH_TEXT = 2 } treesmith_kind;

/* One feature's value in a record. A zeroed one is missing. */
typedef struct {
    treesmith_kind kind;
    double number;
    const char *text;  /* `size` bytes of UTF-8 */
    size_t size;
} treesmith_value;

#endif
