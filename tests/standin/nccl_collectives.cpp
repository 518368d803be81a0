// libnccl: collectives. Each is work on the caller's stream: post the input, wait for all, make the result.
#include <memory>
#include <utility>

#include "nccl_arithmetic.h"
#include "nccl_comm.h"

struct Piece {
    char* bytes;
    size_t size;
    int peer;
};
using Mailboxes = std::vector<const char*>;

struct Work {
    ncclComm* comm;
    Shape shape;
    std::vector<Piece> sends, receives;  // a send lies in the mailbox at its peer's place
    double bus_bytes;
    std::function<void(const Mailboxes&)> deliver;
};

static char* backing(ncclComm* comm, const void* address, size_t size) {
    InContext own(comm->context);
    return DRIVER(char* (*)(const void*, size_t), "standin_backing")(address, size);
}

static void await_peers(const Work& work, long call) {
    auto* ranks = work.comm->meeting->ranks;
    for (ncclComm* sibling : communicators) {  // nothing else will run this thread's other streams
        if (ranks[sibling->rank].posted > call) continue;
        InContext other(sibling->context);
        DRIVER(int (*)(CUstream), "cuStreamSynchronize")(sibling->stream);
    }
    for (int peer = 0, pause = 50; peer < work.comm->size; peer++)
        while (ranks[peer].posted <= call || memcmp(&ranks[peer].shapes[call % 2], &work.shape, sizeof(Shape)))
            usleep(pause = std::min(2 * pause, 2000));
}

static int perform(void* argument) {
    std::unique_ptr<Work> work(static_cast<Work*>(argument));
    ncclComm* comm = work->comm;
    std::string fault = fault_at(comm, work->shape.name);
    if (scenario::number("nccl_fault_type", work->shape.type) != work->shape.type) fault = "";
    if (fault == "hang") scenario::misbehave("nccl_fault");
    if (fault.rfind("cuda ", 0) == 0) return std::stoi(fault.substr(5));
    if (fault.rfind("async ", 0) == 0) return comm->async_error = ncclResult_t(std::stoi(fault.substr(6))), 0;

    long call = comm->meeting->ranks[comm->rank].posted;
    Mailboxes mailboxes;
    for (int rank = 0; rank < comm->size; rank++) mailboxes.push_back(comm->mail + (2 * rank + call % 2) * MAILBOX_BYTES);
    for (Piece& piece : work->sends) {
        char* place = const_cast<char*>(mailboxes[comm->rank]) + piece.peer * piece.size;
        memcpy(place, piece.bytes, piece.size);
        if (fault == "garble") place[piece.size / 2] ^= 1;
    }
    comm->meeting->ranks[comm->rank].shapes[call % 2] = work->shape;
    comm->meeting->ranks[comm->rank].posted++;
    await_peers(*work, call);
    if (!scenario::number("nccl_moves_nothing")) work->deliver(mailboxes);
    if (fault == "wrong" && !work->receives.empty()) work->receives.back().bytes[work->receives.back().size - 1] ^= 1;

    bool is_slow = !scenario::text("nccl_slow_gpus").empty() && holds_gpus(comm, "nccl_slow_gpus");
    double rate = 1e9 * scenario::number(is_slow ? "nccl_slow_gbps" : "nccl_gbps", 100);
    DRIVER(void (*)(double), "standin_spend")(5e-6 + work->bus_bytes / rate);
    return 0;
}

static ncclResult_t enqueue(Work work, cudaStream_t stream) {
    ncclComm* comm = work.comm;
    if (ncclResult_t error = strike(comm, work.shape.name)) return error;
    InContext own(comm->context);
    comm->stream = stream, comm->calls++;
    auto push = DRIVER(int (*)(CUstream, int (*)(void*), void*), "standin_enqueue");
    return push(stream, perform, new Work(work)) ? warn(ncclUnhandledCudaError, "Cuda failure 'invalid resource handle'") : ncclSuccess;
}

static Shape shape_of(const char* name, size_t count, int type, int operation, int root) {
    Shape shape;
    memset(&shape, 0, sizeof shape);
    strcpy(shape.name, name);
    shape.count = count, shape.type = type, shape.operation = operation, shape.root = root;
    return shape;
}

// `sent` and `received` are the buffers' lengths in pieces of `count` elements.
static ncclResult_t collective(Shape shape, const void* send, int sent, void* receive, int received, double bus_factor,
                               ncclComm* comm, cudaStream_t stream, std::function<void(char*, const Mailboxes&, size_t)> deliver) {
    bool is_new = shape.type == ncclBfloat16 || shape.operation == ncclAvg;
    if (shape.type == ncclBfloat16 && scenario::number("nccl_for_cuda_10")) return warn(ncclInvalidArgument, "invalid type 9");
    if (shape.type > ncclBfloat16 || (is_new && version() < 21000) || shape.root >= comm->size) return warn(ncclInvalidArgument, "invalid type, reduction or root");
    if (communicators.size() > 1 && !group_depth) return warn(ncclInvalidUsage, "outside a group, this would deadlock");
    size_t piece = shape.count * width(shape.type);
    char *input = backing(comm, send, sent * piece), *output = backing(comm, receive, received * piece);
    if (!input || !output) return warn(ncclInvalidArgument, "a buffer is not this GPU's");
    bool overlap = input < output + received * piece && output < input + sent * piece;
    long in_place_offset = (sent == received || !received ? 0 : sent > received ? 1 : -1) * long(comm->rank * piece);
    if (overlap && output - input != in_place_offset) return warn(ncclInvalidArgument, "the buffers overlap, but not in place");
    Work work{comm, shape, {{input, sent * piece, 0}}, {}, bus_factor * piece, [=](const Mailboxes& all) { if (received) deliver(output, all, piece); }};
    if (received) work.receives = {{output, received * piece, 0}};
    if (!group_depth) return enqueue(work, stream);
    deferred.push_back([=] { return enqueue(work, stream); });
    return ncclSuccess;
}

#define BUFFERS const void *send, void *receive, size_t count, ncclDataType_t type
#define WHERE ncclComm_t comm, cudaStream_t stream

EXPORT ncclResult_t ncclAllReduce(BUFFERS, ncclRedOp_t operation, WHERE) {
    return collective(shape_of("all_reduce", count, type, operation, 0), send, 1, receive, 1, 2.0 * (comm->size - 1) / comm->size, comm, stream,
                      [=](char* out, const Mailboxes& all, size_t) { reduce(out, all, count, type, operation); });
}

EXPORT ncclResult_t ncclReduce(BUFFERS, ncclRedOp_t operation, int root, WHERE) {
    return collective(shape_of("reduce", count, type, operation, root), send, 1, receive, comm->rank == root, 1, comm, stream,
                      [=](char* out, const Mailboxes& all, size_t) { reduce(out, all, count, type, operation); });
}

EXPORT ncclResult_t ncclBroadcast(BUFFERS, int root, WHERE) {
    return collective(shape_of("broadcast", count, type, 0, root), send, 1, receive, 1, 1, comm, stream,
                      [=](char* out, const Mailboxes& all, size_t piece) { memcpy(out, all[root], piece); });
}

EXPORT ncclResult_t ncclAllGather(BUFFERS, WHERE) {
    return collective(shape_of("all_gather", count, type, 0, 0), send, 1, receive, comm->size, comm->size - 1, comm, stream,
                      [](char* out, const Mailboxes& all, size_t piece) {
                          for (size_t rank = 0; rank < all.size(); rank++) memcpy(out + rank * piece, all[rank], piece);
                      });
}

EXPORT ncclResult_t ncclReduceScatter(BUFFERS, ncclRedOp_t operation, WHERE) {
    return collective(shape_of("reduce_scatter", count, type, operation, 0), send, comm->size, receive, 1, comm->size - 1, comm, stream,
                      [=](char* out, Mailboxes all, size_t piece) {
                          for (auto& mailbox : all) mailbox += comm->rank * piece;
                          reduce(out, all, count, type, operation);
                      });
}

EXPORT ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* operation, void* scalar, ncclDataType_t type, ncclScalarResidence_t where, ncclComm_t) {
    if (version() < 21100 || where != ncclScalarHostImmediate) return ncclInvalidArgument;
    *operation = ncclRedOp_t(SCALED_SUM + with_type(type, [=](auto zero) { return int(*static_cast<decltype(zero)*>(scalar)); }));
    return ncclSuccess;
}

// A group's sends and receives make one piece of work, in which every rank must take part.
static std::map<ncclComm*, std::pair<Work, cudaStream_t>> exchanges;

static ncclResult_t exchange(bool sends, const void* buffer, size_t count, ncclDataType_t type, int peer, WHERE) {
    if (version() < 2700 || !group_depth) return warn(ncclInvalidUsage, "outside a group, this would deadlock");
    Piece piece{backing(comm, buffer, count * width(type)), count * width(type), peer};
    if (!piece.bytes || peer < 0 || peer >= comm->size) return warn(ncclInvalidArgument, "a wrong buffer or peer");
    auto& [work, its_stream] = exchanges[comm];
    work.comm = comm, its_stream = stream;
    (sends ? work.sends : work.receives).push_back(piece);
    work.shape = shape_of(work.sends.size() > 1 ? "alltoall" : "sendrecv", count, type, 0, 0);
    work.bus_bytes = piece.size * std::max<double>(1, work.sends.size() - 1.0);
    return ncclSuccess;
}

EXPORT ncclResult_t ncclSend(const void* buffer, size_t count, ncclDataType_t type, int peer, WHERE) { return exchange(true, buffer, count, type, peer, comm, stream); }
EXPORT ncclResult_t ncclRecv(void* buffer, size_t count, ncclDataType_t type, int peer, WHERE) { return exchange(false, buffer, count, type, peer, comm, stream); }

ncclResult_t finish_exchanges() {
    for (auto& [comm, entry] : std::exchange(exchanges, {})) {
        entry.first.deliver = [receives = entry.first.receives, rank = comm->rank](const Mailboxes& all) {
            for (const Piece& piece : receives) memcpy(piece.bytes, all[piece.peer] + rank * piece.size, piece.size);
        };
        if (ncclResult_t error = enqueue(entry.first, entry.second)) return error;
    }
    return ncclSuccess;
}
