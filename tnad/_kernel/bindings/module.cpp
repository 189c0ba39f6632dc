// The Python module.
#include <Python.h>

#include "block_sparse/plan.hpp"
#include "block_sparse/request.hpp"
#include "dense/tape.hpp"
#include "threads/pool.hpp"
#include "bindings/xla.hpp"

namespace {

struct Memory : Py_buffer {
    Memory() { obj = nullptr; }
    ~Memory() {
        if (obj) PyBuffer_Release(this);
    }

    bool open(PyObject *array, Index bytes, int flags) {
        if (PyLong_CheckExact(array)) {  // an address: lending its memory would change a tensor
            if ((buf = PyLong_AsVoidPtr(array)) || !bytes) return true;
            PyErr_SetString(PyExc_ValueError, "a tensor has no memory");
            return false;
        }
        if (PyObject_GetBuffer(array, this, flags) < 0) return false;
        if (len == bytes) return true;
        PyErr_Format(PyExc_ValueError, "expected an array of %zd bytes, not %zd", bytes, len);
        return false;
    }
};

// From a Team of teams.py.
bool read_team(PyObject *tuple, Team &team) {
    constexpr decltype(team.launch) LAUNCHERS[] = {launch_on_own, launch_on_openblas, launch_on_openmp};
    int pool;
    PyObject *address, *count;
    if (!PyArg_ParseTuple(tuple, "iOO", &pool, &address, &count)) return false;
    PyObject *answer = PyObject_CallNoArgs(count);
    if (!answer) return false;
    const Index threads = max(PyLong_AsLong(answer), 1L);
    team = {threads, threads, LAUNCHERS[pool], PyLong_AsVoidPtr(address)};
    Py_DECREF(answer);
    return !PyErr_Occurred();
}

// Runs Python's signal handlers, for a thread that has let go of the interpreter.
bool has_handler_raised(void *state) {
    PyEval_RestoreThread(static_cast<PyThreadState *>(state));
    const bool has_raised = PyErr_CheckSignals() < 0;
    PyEval_SaveThread();
    return has_raised;
}

template <class Run>
bool run_shared(const Run &run, void *const *arrays, PyObject *tuple) {
    Team team;
    if (!read_team(tuple, team)) return false;
    PyThreadState *const state = PyEval_SaveThread();
    Interrupt interrupt{has_handler_raised, state};
    team.interrupt = &interrupt;
    const bool is_done = run(arrays, team);
    PyEval_RestoreThread(state);
    return is_done;
}

// Calls `run(arrays, team)`, given a Team and then the request's arrays.
template <class AnyRequest, class Run>
PyObject *serve(const AnyRequest &request, PyObject *const *args, Py_ssize_t count, const Run &run) {
    if (count - 1 != request.array_count || request.array_count > MOST_ARRAYS)
        return PyErr_Format(PyExc_TypeError, "the request is not for %zd arrays", count - 1);
    Memory memories[MOST_ARRAYS];
    void *arrays[MOST_ARRAYS];
    for (Index i = 0; i < request.array_count; i++) {
        const int flags = i + 1 == request.array_count ? PyBUF_WRITABLE : PyBUF_SIMPLE;
        if (!memories[i].open(args[1 + i], request.bytes()[i], flags)) return nullptr;
        arrays[i] = memories[i].buf;
    }
    if (request.most_threads > 1 ? run_shared(run, arrays, args[0]) : run(arrays, Team{}))
        return Py_NewRef(Py_None);
    return PyErr_Occurred() ? nullptr : PyErr_NoMemory();
}

PyObject *py_multiply(PyObject *, PyObject *const *args, Py_ssize_t count) {
    if (count < 5) return PyErr_Format(PyExc_TypeError, "too few arguments");
    const auto request = reinterpret_cast<const Request *>(PyBytes_AsString(args[0]));
    const auto run = [&](void *const *arrays, const Team &team) { return request->run(arrays, team); };
    return request ? serve(*request, args + 1, count - 1, run) : nullptr;
}

PyObject *py_on_blocks(PyObject *, PyObject *const *args, Py_ssize_t count) {
    if (count < 5) return PyErr_Format(PyExc_TypeError, "too few arguments");
    const auto request = reinterpret_cast<const BlockRequest *>(PyBytes_AsString(args[0]));
    const char *const table = request ? PyBytes_AsString(args[1]) : nullptr;
    const auto run = [&](void *const *arrays, const Team &team) {
        return request->run(table, arrays, team);
    };
    return table ? serve(*request, args + 2, count - 2, run) : nullptr;
}

PyObject *py_run_tape(PyObject *, PyObject *args) {
    Memory lines, requests, arrays, scales;
    Py_ssize_t real_bytes;
    Powers powers;
    PyObject *team;
    if (!PyArg_ParseTuple(args, "y*y*y*w*ndddO", &lines, &requests, &arrays, &scales, &real_bytes,
                          &powers.largest, &powers.lowest, &powers.slack, &team))
        return nullptr;
    const auto run_line = real_bytes == 8 ? &Line::run<double> : &Line::run<float>;
    const auto run = [&](void *const *addresses, const Team &threads) {
        const Line *const first = static_cast<const Line *>(lines.buf);
        return std::all_of(first, first + lines.len / sizeof(Line), [&](const Line &line) {
            return (line.*run_line)(static_cast<const char *>(requests.buf), addresses,
                                    static_cast<Scale *>(scales.buf), powers, threads);
        });
    };
    if (run_shared(run, static_cast<void *const *>(arrays.buf), team)) return Py_NewRef(Py_None);
    return PyErr_Occurred() ? nullptr : PyErr_NoMemory();
}

PyObject *bytes_of(CopyCompiler &compiler) {
    compiler.finish();
    PyObject *const compiled = PyBytes_FromStringAndSize(nullptr, compiler.bytes());
    if (compiled) compiler.write(reinterpret_cast<Index *>(PyBytes_AsString(compiled)));
    return compiled;
}

PyObject *py_compile_copy(PyObject *, PyObject *args) {
    PyObject *array;
    Py_ssize_t rank, blocks, parts;
    Memory table;
    if (!PyArg_ParseTuple(args, "Onnn", &array, &rank, &blocks, &parts) ||
        !table.open(array, 3 * (1 + rank) * blocks * sizeof(Index), PyBUF_SIMPLE))
        return nullptr;
    CopyCompiler compiler(parts);
    compiler.add_table(static_cast<const Index *>(table.buf), rank, blocks);
    return bytes_of(compiler);
}

template <class Item>
Items<Item> items_of(PyObject *bytes) {
    return {reinterpret_cast<const Item *>(PyBytes_AsString(bytes)), PyBytes_Size(bytes) / Index(sizeof(Item))};
}

// A tuple of integers.
struct Integers : std::vector<Index> {
    explicit Integers(PyObject *tuple) {
        for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); i++)
            push_back(PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(tuple, i)));
    }
    operator Items<Index>() const { return {data(), Index(size())}; }
};

// Reads the arguments (cycles, legs, code), with which a tensor's layouts can be made.
struct SymmetricTensor {
    Items<Cycle> cycles;
    std::vector<Leg> legs;
    Index code;

    explicit SymmetricTensor(PyObject *const *args)
        : cycles(items_of<Cycle>(args[0])), code(PyLong_AsLongLong(args[2])) {
        for (Py_ssize_t i = 0; i < PyTuple_Size(args[1]); i++)
            legs.push_back(items_of<Sector>(PyTuple_GetItem(args[1], i)));
    }
    BlockLayout layout(const Integers &rows, const Integers &columns) const {
        return {cycles, legs.data(), code, rows, columns};
    }
};

PyObject *py_matrices(PyObject *, PyObject *const *args, Py_ssize_t count) {
    if (count != 5) return PyErr_Format(PyExc_TypeError, "five arguments are needed");
    const SymmetricTensor tensor(args);
    const Integers rows(args[3]), columns(args[4]);
    PyObject *found = PyErr_Occurred() ? nullptr : PyDict_New();
    if (!found) return nullptr;
    const BlockLayout layout = tensor.layout(rows, columns);
    for (const auto [row, column, start] : layout.matrices) {
        PyObject *const code = PyLong_FromLongLong(layout.rows.states.codes[row]);
        PyObject *const place = Py_BuildValue("nnn", start, layout.rows.sizes[row], layout.columns.sizes[column]);
        if (!code || !place || PyDict_SetItem(found, code, place) < 0) Py_CLEAR(found);
        Py_XDECREF(code), Py_XDECREF(place);
        if (!found) break;
    }
    return found;
}

PyObject *py_plan_copy(PyObject *, PyObject *const *args, Py_ssize_t count) {
    if (count != 12) return PyErr_Format(PyExc_TypeError, "twelve arguments are needed");
    const SymmetricTensor tensor(args);
    const Integers axes[] = {Integers(args[3]), Integers(args[4]), Integers(args[5]), Integers(args[6])};
    const Integers pairs(args[7]);
    CopyCompiler compiler(PyLong_AsLong(args[9]));
    const std::uint64_t flipped = PyLong_AsUnsignedLongLongMask(args[10]);
    if (PyErr_Occurred()) return nullptr;
    const BlockLayout source = tensor.layout(axes[0], axes[1]), target = tensor.layout(axes[2], axes[3]);
    CopyPlan plan(source, target, pairs, args[8] == Py_True, compiler);
    if (!has_spins(tensor.cycles)) return plan.without_spins(), bytes_of(compiler);
    std::vector<PyObject *> held;
    const bool is_done = plan.with_spins(tensor.cycles, flipped, [&](Items<Index> spins) {
        PyObject *const codes = PyTuple_New(spins.count);
        for (Index i = 0; codes && i < spins.count; i++) PyTuple_SetItem(codes, i, PyLong_FromLongLong(spins[i]));
        held.push_back(PyErr_Occurred() ? nullptr : PyObject_GetItem(args[11], codes));
        Py_XDECREF(codes);
        return reinterpret_cast<const PackedRecoupling *>(held.back() ? PyBytes_AsString(held.back()) : nullptr);
    });
    for (PyObject *packed : held) Py_XDECREF(packed);
    return is_done ? bytes_of(compiler) : nullptr;
}

PyObject *py_allow_cpu(PyObject *, PyObject *number) {
    const long cpu = PyLong_AsLong(number);
    if (PyErr_Occurred()) return nullptr;
    Pool::cpus.push_back(cpu);
    return Py_NewRef(Py_None);
}

PyObject *py_vector_bytes(PyObject *, PyObject *) { return PyLong_FromLong(widest_vector()); }

PyObject *py_is_amd(PyObject *, PyObject *) { return PyBool_FromLong(is_amd()); }

PyObject *py_xla_handler(PyObject *, PyObject *) {
    return PyCapsule_New(reinterpret_cast<void *>(xla::handle), nullptr, nullptr);
}

PyMethodDef methods[] = {
    {"multiply", reinterpret_cast<PyCFunction>(py_multiply), METH_FASTCALL,
     "multiply(request, team, *operands, result) fills the result."},
    {"on_blocks", reinterpret_cast<PyCFunction>(py_on_blocks), METH_FASTCALL,
     "on_blocks(request, table, team, *operands, result) fills the result."},
    {"run_tape", py_run_tape, METH_VARARGS,
     "run_tape(lines, requests, addresses, scales, real_bytes, *powers, team) fills arrays and scales."},
    {"compile_copy", py_compile_copy, METH_VARARGS,
     "compile_copy(table, rank, blocks, parts) gives the table of a copy for on_blocks."},
    {"matrices", reinterpret_cast<PyCFunction>(py_matrices), METH_FASTCALL,
     "matrices(cycles, legs, code, rows, columns) gives those of a layout."},
    {"plan_copy", reinterpret_cast<PyCFunction>(py_plan_copy), METH_FASTCALL,
     "plan_copy(cycles, legs, code, *source, *target, pairs, is_negative, parts, flipped, recouplings) is as compile_copy."},
    {"allow_cpu", py_allow_cpu, METH_O, "Lets tnad's own threads, once started, run on this CPU."},
    {"vector_bytes", py_vector_bytes, METH_NOARGS,
     "The widest vectors that the kernels can use on this processor, or 0."},
    {"is_amd", py_is_amd, METH_NOARGS, "Whether the processor is made by AMD."},
    {"xla_handler", py_xla_handler, METH_NOARGS, "A capsule for jax.ffi.register_ffi_target."},
    {},
};
PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {},
};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_compiled", nullptr, 0, methods, slots};

}  // namespace

PyMODINIT_FUNC PyInit__compiled() {
    pthread_atfork(nullptr, nullptr, Pool::after_fork);
    return PyModuleDef_Init(&definition);
}
