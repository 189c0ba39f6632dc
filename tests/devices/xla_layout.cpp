// Compiles only if tnad's declarations of XLA's interface agree with jaxlib's header.
#include <cstddef>

#include "bindings/xla.hpp"
#include "xla/ffi/api/c_api.h"

#define SAME(Ours, ours, Theirs, theirs)                                          \
    static_assert(offsetof(xla::Ours, ours) == offsetof(XLA_FFI_##Theirs, theirs)); \
    static_assert(sizeof(xla::Ours::ours) == sizeof(XLA_FFI_##Theirs::theirs))

// XLA checks the size that a caller states.
#define WHOLE(Ours, Theirs) static_assert(sizeof(xla::Ours) >= XLA_FFI_##Theirs##_STRUCT_SIZE)

static_assert(xla::MAJOR == XLA_FFI_API_MAJOR);
static_assert(xla::METADATA == XLA_FFI_Extension_Metadata);
static_assert(xla::INVALID_ARGUMENT == XLA_FFI_Error_Code_INVALID_ARGUMENT);
static_assert(xla::RESOURCE_EXHAUSTED == XLA_FFI_Error_Code_RESOURCE_EXHAUSTED);
static_assert(xla::F32 == XLA_FFI_DataType_F32 && xla::C128 == XLA_FFI_DataType_C128);

SAME(MetadataQuery, base.type, Metadata_Extension, extension_base.type);
SAME(Version, major, Api_Version, major_version);
SAME(Version, minor, Api_Version, minor_version);
SAME(Metadata, version, Metadata, api_version);
SAME(Metadata, traits, Metadata, traits);
SAME(MetadataQuery, metadata, Metadata_Extension, metadata);

SAME(Head, extension, CallFrame, extension_start);
SAME(Call, api, CallFrame, api);
SAME(Call, context, CallFrame, ctx);
SAME(Call, operands, CallFrame, args);
SAME(Call, results, CallFrame, rets);
SAME(Call, attributes, CallFrame, attrs);
SAME(Buffers, count, Args, size);
SAME(Buffers, at, Args, args);
SAME(Buffers, at, Rets, rets);
SAME(Attributes, at, Attrs, attrs);
SAME(Integers, data, Array, data);
SAME(Buffer, dtype, Buffer, dtype);
SAME(Buffer, data, Buffer, data);
SAME(Buffer, rank, Buffer, rank);
SAME(Buffer, shape, Buffer, dims);

SAME(Api, version, Api, api_version);
SAME(Api, new_error, Api, XLA_FFI_Error_Create);
SAME(Api, drop_error, Api, XLA_FFI_Error_Destroy);
SAME(Api, schedule, Api, XLA_FFI_ThreadPool_Schedule);
SAME(Api, count_threads, Api, XLA_FFI_ThreadPool_NumThreads);

SAME(NewError, message, Error_Create_Args, message);
SAME(NewError, code, Error_Create_Args, errc);
SAME(DropError, error, Error_Destroy_Args, error);
SAME(Schedule, context, ThreadPool_Schedule_Args, ctx);
SAME(Schedule, task, ThreadPool_Schedule_Args, task);
SAME(Schedule, data, ThreadPool_Schedule_Args, data);
SAME(CountThreads, context, ThreadPool_NumThreads_Args, ctx);
SAME(CountThreads, count, ThreadPool_NumThreads_Args, num_threads);

WHOLE(Version, Api_Version);
WHOLE(NewError, Error_Create_Args);
WHOLE(DropError, Error_Destroy_Args);
WHOLE(Schedule, ThreadPool_Schedule_Args);
WHOLE(CountThreads, ThreadPool_NumThreads_Args);
