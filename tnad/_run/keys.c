// The two functions of keys.py in C. In Python they take as long as a small contraction does.
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

enum { MOST_WORDS = 2048, DEEPEST = 3, MOST_FIELDS = 2 };
// Words below OPEN are integers.
enum { OPEN = 1 << 30, CLOSE, NONE, YES, NO };

typedef struct {
    int32_t word[MOST_WORDS];
    int count;
} Words;

static bool put(Words *words, long word) {
    if (words->count == MOST_WORDS) return false;
    words->word[words->count++] = (int32_t)word;
    return true;
}

// Runs no Python code, so no list can change on the way.
static bool spell(Words *words, PyObject *x, int depth) {
    if (PyLong_CheckExact(x)) {
        int overflow;
        const long number = PyLong_AsLongAndOverflow(x, &overflow);
        return !overflow && -OPEN < number && number < OPEN && put(words, number);
    }
    if (x == Py_None) return put(words, NONE);
    if (PyBool_Check(x)) return put(words, x == Py_True ? YES : NO);
    const bool is_list = PyList_CheckExact(x);
    if (!(is_list || PyTuple_CheckExact(x)) || depth == DEEPEST || !put(words, OPEN)) return false;
    for (Py_ssize_t i = 0; i < Py_SIZE(x); i++)
        if (!spell(words, (is_list ? PyList_GetItem : PyTuple_GetItem)(x, i), depth + 1))
            return false;
    return put(words, CLOSE);
}

static PyObject *packed(PyObject *module, PyObject *lists) {
    Words words;
    words.count = 0;
    if (!spell(&words, lists, 0)) Py_RETURN_NONE;
    return PyBytes_FromStringAndSize((const char *)words.word, words.count * sizeof(int32_t));
}

// Fills the operand's places in the key: its type, its fields, and None for any that are left.
static bool describe(PyObject *key, Py_ssize_t at, PyObject *fields_by_type, PyObject *x) {
    PyObject *type = (PyObject *)Py_TYPE(x);
    PyTuple_SetItem(key, at, Py_NewRef(type));
    PyObject *fields = PyObject_GetItem(fields_by_type, type);
    const Py_ssize_t count = fields ? PyTuple_Size(fields) : -1;
    bool is_done = count >= 0;
    for (Py_ssize_t i = 0; is_done && i < MOST_FIELDS; i++) {
        PyObject *value =
            i < count ? PyObject_GetAttr(x, PyTuple_GetItem(fields, i)) : Py_NewRef(Py_None);
        if ((is_done = value)) PyTuple_SetItem(key, at + 1 + i, value);
    }
    Py_XDECREF(fields);
    return is_done;
}

static PyObject *call_key(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count < 2) return PyErr_Format(PyExc_TypeError, "too few arguments");
    const Py_ssize_t others = count - 2, operands = PySequence_Size(args[1]);
    PyObject *key = operands < 0 ? NULL : PyTuple_New(others + operands * (1 + MOST_FIELDS));
    for (Py_ssize_t i = 0; key && i < others; i++) PyTuple_SetItem(key, i, Py_NewRef(args[2 + i]));
    for (Py_ssize_t i = 0; key && i < operands; i++) {
        PyObject *x = PySequence_GetItem(args[1], i);
        if (!x || !describe(key, others + i * (1 + MOST_FIELDS), args[0], x)) Py_CLEAR(key);
        Py_XDECREF(x);
    }
    return key;
}

static PyMethodDef methods[] = {
    {"packed", packed, METH_O, NULL},
    {"call_key", (PyCFunction)(void (*)(void))call_key, METH_FASTCALL, NULL},
    {NULL},
};
static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_keys", NULL, 0, methods, slots};

PyMODINIT_FUNC PyInit__keys(void) { return PyModuleDef_Init(&definition); }
