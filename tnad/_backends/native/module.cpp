// The Python module. kernel.py writes the descriptions that it reads.
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include "product.hpp"

namespace {

constexpr Index FAR_BYTES = 4 << 20;

// Followed by the axes: batch, rows, columns, summed.
struct Header {
    Index vector_bytes, real_bytes, is_shared;
    Index is_complex, conj_left, conj_right;
    Index bytes[3];
    Index counts[4];
};

struct Buffer : Py_buffer {
    Buffer() : Py_buffer{} {}
    ~Buffer() { PyBuffer_Release(this); }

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

// From a tuple (pool, launcher's address, function that counts the threads).
bool read_team(PyObject *tuple, Team &team) {
    int pool;
    PyObject *address, *count;
    if (!PyArg_ParseTuple(tuple, "iOO", &pool, &address, &count)) return false;
    PyObject *threads = PyObject_CallNoArgs(count);
    if (!threads) return false;
    team = {max(PyLong_AsLong(threads), 1L), Team::Pool(pool), PyLong_AsVoidPtr(address)};
    Py_DECREF(threads);
    return !PyErr_Occurred();
}

template <class Real>
bool multiply_as(const Header &header, const Buffer *arrays, const Team &team) {
    const Axis *axis = reinterpret_cast<const Axis *>(&header + 1);
    Axes groups[4];
    for (int i = 0; i < 4; axis += header.counts[i++]) groups[i] = {axis, header.counts[i]};
    const Product product{groups[0], groups[1], groups[2], groups[3],
                          bool(header.is_complex), bool(header.conj_left), bool(header.conj_right),
                          header.bytes[LEFT] >= FAR_BYTES, header.bytes[RIGHT] >= FAR_BYTES};
    const auto left = static_cast<const Real *>(arrays[LEFT].buf);
    const auto right = static_cast<const Real *>(arrays[RIGHT].buf);
    const auto result = static_cast<Real *>(arrays[RESULT].buf);
    if (header.vector_bytes == 64)
        return multiply<Block<Real, 64, 4>>(product, left, right, result, team);
    return multiply<Block<Real, 32, 2>>(product, left, right, result, team);
}

PyObject *py_multiply(PyObject *, PyObject *const *args, Py_ssize_t count) {
    if (count != 5) return PyErr_Format(PyExc_TypeError, "expected 5 arguments, not %zd", count);
    const auto header = reinterpret_cast<const Header *>(PyBytes_AsString(args[0]));
    if (!header) return nullptr;
    Buffer arrays[3];
    for (int i = 0; i < 3; i++)
        if (!arrays[i].open(args[2 + i], header->bytes[i], i < 2 ? PyBUF_SIMPLE : PyBUF_WRITABLE))
            return nullptr;
    Team team;
    if (header->is_shared && !read_team(args[1], team)) return nullptr;
    PyThreadState *state = header->is_shared ? PyEval_SaveThread() : nullptr;
    const bool done = header->real_bytes == 8 ? multiply_as<double>(*header, arrays, team)
                                              : multiply_as<float>(*header, arrays, team);
    if (state) PyEval_RestoreThread(state);
    return done ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

PyObject *py_vector_bytes(PyObject *, PyObject *) {
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    return PyLong_FromLong(!has_avx2 ? 0 : __builtin_cpu_supports("avx512f") ? 64 : 32);
}

PyMethodDef methods[] = {
    {"multiply", reinterpret_cast<PyCFunction>(py_multiply), METH_FASTCALL,
     "multiply(description, team, left, right, result) fills the result."},
    {"vector_bytes", py_vector_bytes, METH_NOARGS,
     "The widest vectors that the kernels can use on this processor, or 0."},
    {},
};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_compiled", nullptr, 0, methods};

}  // namespace

PyMODINIT_FUNC PyInit__compiled() { return PyModuleDef_Init(&definition); }
