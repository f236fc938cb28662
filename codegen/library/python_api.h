/* The part of CPython's stable ABI that the fast path uses. Predictor supplies the addresses at run
 * time, so a library needs Python neither to build nor to link. */

#pragma once

#include <stddef.h>

typedef struct py_object py_object;

/* Py_buffer */
typedef struct {
    void *data;
    py_object *owner;
    ptrdiff_t size, item_size;
    int is_read_only, dimension_count;
    const char *format;
    const ptrdiff_t *shape, *strides, *suboffsets;
    void *internal;
} py_buffer;

/* PyMethodDef */
typedef struct {
    const char *name;
    py_object *(*function)(py_object *self, py_object *const *arguments, ptrdiff_t count);
    int flags;
    const char *docstring;
} py_method;

enum { PY_METH_FASTCALL = 0x80, PY_BUFFER_WRITABLE = 0x1, PY_BUFFER_RECORDS_RO = 0x1c };

#define FOR_EACH_PYTHON_SYMBOL(FUNCTION, OBJECT)                                                   \
    FUNCTION(int, PyArg_ParseTuple, py_object *, const char *, ...)                                \
    FUNCTION(void, PyBuffer_Release, py_buffer *)                                                  \
    FUNCTION(char *, PyBytes_AsString, py_object *)                                                \
    FUNCTION(py_object *, PyBytes_FromStringAndSize, const char *, ptrdiff_t)                      \
    FUNCTION(py_object *, PyCFunction_NewEx, py_method *, py_object *, py_object *)                \
    FUNCTION(void *, PyCapsule_GetPointer, py_object *, const char *)                              \
    FUNCTION(py_object *, PyDict_GetItemWithError, py_object *, py_object *)                       \
    FUNCTION(int, PyDict_Next, py_object *, ptrdiff_t *, py_object **, py_object **)               \
    FUNCTION(ptrdiff_t, PyDict_Size, py_object *)                                                  \
    FUNCTION(void, PyErr_Clear, void)                                                              \
    FUNCTION(int, PyErr_ExceptionMatches, py_object *)                                             \
    FUNCTION(py_object *, PyErr_GetRaisedException, void)                                          \
    FUNCTION(py_object *, PyErr_Occurred, void)                                                    \
    FUNCTION(void, PyErr_SetRaisedException, py_object *)                                          \
    FUNCTION(void, PyEval_RestoreThread, void *)                                                   \
    FUNCTION(void *, PyEval_SaveThread, void)                                                      \
    FUNCTION(double, PyFloat_AsDouble, py_object *)                                                \
    FUNCTION(py_object *, PyFloat_FromDouble, double)                                              \
    FUNCTION(int, PyList_Append, py_object *, py_object *)                                         \
    FUNCTION(py_object *, PyList_GetItem, py_object *, ptrdiff_t)                                  \
    FUNCTION(py_object *, PyList_GetItemRef, py_object *, ptrdiff_t)                               \
    FUNCTION(ptrdiff_t, PyList_Size, py_object *)                                                  \
    FUNCTION(ptrdiff_t, PyLong_AsSsize_t, py_object *)                                             \
    FUNCTION(py_object *, PyLong_FromDouble, double)                                               \
    FUNCTION(py_object *, PyLong_FromSsize_t, ptrdiff_t)                                           \
    FUNCTION(void *, PyMem_Calloc, size_t, size_t)                                                 \
    FUNCTION(void, PyMem_Free, void *)                                                             \
    FUNCTION(void *, PyMem_Malloc, size_t)                                                         \
    FUNCTION(py_object *, PyObject_CallFunction, py_object *, const char *, ...)                   \
    FUNCTION(int, PyObject_GetBuffer, py_object *, py_buffer *, int)                               \
    FUNCTION(py_object *, PyObject_Vectorcall, py_object *, py_object *const *, size_t, py_object *)\
    FUNCTION(int, PySequence_Check, py_object *)                                                   \
    FUNCTION(int, PySet_Contains, py_object *, py_object *)                                        \
    FUNCTION(int, PyThread_acquire_lock, void *, int)                                              \
    FUNCTION(void *, PyThread_allocate_lock, void)                                                 \
    FUNCTION(void, PyThread_free_lock, void *)                                                     \
    FUNCTION(void, PyThread_release_lock, void *)                                                  \
    FUNCTION(py_object *, PyTuple_GetItem, py_object *, ptrdiff_t)                                 \
    FUNCTION(py_object *, PyTuple_Pack, ptrdiff_t, ...)                                            \
    FUNCTION(ptrdiff_t, PyTuple_Size, py_object *)                                                 \
    FUNCTION(const char *, PyUnicode_AsUTF8AndSize, py_object *, ptrdiff_t *)                      \
    FUNCTION(py_object *, PyUnicode_DecodeUTF8, const char *, ptrdiff_t, const char *)             \
    FUNCTION(void, Py_DecRef, py_object *)                                                         \
    FUNCTION(py_object *, Py_NewRef, py_object *)                                                  \
    FUNCTION(py_object *, Py_TYPE, py_object *)                                                    \
    OBJECT(py_object *, PyDict_Type)                                                               \
    OBJECT(py_object **, PyExc_Exception)                                                          \
    OBJECT(py_object *, PyFloat_Type)                                                              \
    OBJECT(py_object *, PyList_Type)                                                               \
    OBJECT(py_object *, PyLong_Type)                                                               \
    OBJECT(py_object *, PyTuple_Type)                                                              \
    OBJECT(py_object *, PyUnicode_Type)                                                            \
    OBJECT(py_object *, _Py_NoneStruct)

#define DECLARE_FUNCTION(result, name, ...) result (*name)(__VA_ARGS__);
#define DECLARE_OBJECT(type, name) type name;
#define QUOTE_NAME(type, name, ...) #name " "

typedef struct {
    FOR_EACH_PYTHON_SYMBOL(DECLARE_FUNCTION, DECLARE_OBJECT)
} python_api;

/* The members of python_api in order, separated by spaces. */
static const char python_symbols[] = FOR_EACH_PYTHON_SYMBOL(QUOTE_NAME, QUOTE_NAME);

static python_api python;

#define PY_NONE (python._Py_NoneStruct)
