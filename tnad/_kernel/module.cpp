// The Python module.
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include "xla.hpp"

namespace {

struct Memory : Py_buffer {
    Memory() { obj = nullptr; }
    ~Memory() {
        if (obj) PyBuffer_Release(this);
    }

    bool open(PyObject *array, Index bytes, int flags) {
        if (PyLong_CheckExact(array)) {  // an address: lending its memory would change a tensor
            if ((buf = PyLong_AsVoidPtr(array))) return true;
            PyErr_SetString(PyExc_ValueError, "a tensor has no memory");
            return false;
        }
        if (PyObject_GetBuffer(array, this, flags) < 0) return false;
        if (len == bytes) return true;
        PyErr_Format(PyExc_ValueError, "expected an array of %zd bytes, not %zd", bytes, len);
        return false;
    }
};

// From a tuple (whether it is OpenMP's, launcher's address, function that counts the threads).
bool read_team(PyObject *tuple, Team &team) {
    int is_openmp;
    PyObject *address, *count;
    if (!PyArg_ParseTuple(tuple, "iOO", &is_openmp, &address, &count)) return false;
    PyObject *threads = PyObject_CallNoArgs(count);
    if (!threads) return false;
    const auto launch = is_openmp ? launch_on_openmp : launch_on_openblas;
    team = {max(PyLong_AsLong(threads), 1L), launch, PyLong_AsVoidPtr(address)};
    Py_DECREF(threads);
    return !PyErr_Occurred();
}

PyObject *py_multiply(PyObject *, PyObject *const *args, Py_ssize_t count) {
    if (count < 5) return PyErr_Format(PyExc_TypeError, "too few arguments");
    const auto request = reinterpret_cast<const Request *>(PyBytes_AsString(args[0]));
    if (!request) return nullptr;
    if (count - 2 != request->array_count || request->array_count > MOST_ARRAYS)
        return PyErr_Format(PyExc_TypeError, "the request is not for %zd arrays", count - 2);
    Memory memories[MOST_ARRAYS];
    void *arrays[MOST_ARRAYS];
    for (Index i = 0; i < request->array_count; i++) {
        const int flags = i + 1 == request->array_count ? PyBUF_WRITABLE : PyBUF_SIMPLE;
        if (!memories[i].open(args[2 + i], request->bytes()[i], flags)) return nullptr;
        arrays[i] = memories[i].buf;
    }
    Team team;
    if (request->is_shared && !read_team(args[1], team)) return nullptr;
    PyThreadState *state = request->is_shared ? PyEval_SaveThread() : nullptr;
    const bool done = request->run(arrays, team);
    if (state) PyEval_RestoreThread(state);
    return done ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

PyObject *py_vector_bytes(PyObject *, PyObject *) { return PyLong_FromLong(widest_vector()); }

PyObject *py_is_amd(PyObject *, PyObject *) { return PyBool_FromLong(__builtin_cpu_is("amd")); }

PyObject *py_xla_handler(PyObject *, PyObject *) {
    return PyCapsule_New(reinterpret_cast<void *>(xla::handle), nullptr, nullptr);
}

PyMethodDef methods[] = {
    {"multiply", reinterpret_cast<PyCFunction>(py_multiply), METH_FASTCALL,
     "multiply(request, team, *operands, result) fills the result."},
    {"vector_bytes", py_vector_bytes, METH_NOARGS,
     "The widest vectors that the kernels can use on this processor, or 0."},
    {"is_amd", py_is_amd, METH_NOARGS, "Whether the processor is made by AMD."},
    {"xla_handler", py_xla_handler, METH_NOARGS, "A capsule for jax.ffi.register_ffi_target."},
    {},
};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_compiled", nullptr, 0, methods};

}  // namespace

PyMODINIT_FUNC PyInit__compiled() { return PyModuleDef_Init(&definition); }
