// What the parts of the stand-in NCCL share. It opens no socket: ranks meet in shared files.
//
// One fault can be planted, under these keys of the scenario:
//   nccl_fault        hang, crash, exit, wrong (one bit of the result), garble (what a rank sends),
//                     an NCCL error code, or "async" or "cuda" and a code
//   nccl_fault_at     init, or else a collective's name; default: every collective
//   nccl_fault_gpus   all of these must be in the communicator; the first is the victim. Default: all are
//   nccl_fault_ranks  the least size of communicator. Default: 2
//   nccl_fault_cure   NAME=VALUE that prevents it; nccl_fault_needs is one without which it does not strike
//   nccl_fault_times  it strikes only so many communicators
//   nccl_fault_grouped, nccl_fault_type   only where one process has several ranks; only on this data type
//   nccl_fault_warn   a WARN line that goes with it
// Also: nccl_version, nccl_for_cuda_10, nccl_moves_nothing, and nccl_gbps, which nccl_slow_gpus lowers to nccl_slow_gbps.
#pragma once
#include <cuda.h>
#include <nccl.h>

#include <atomic>
#include <functional>
#include <sstream>
#include <vector>

#include "scenario.h"

constexpr int MOST_RANKS = 32;
constexpr size_t MAILBOX_BYTES = size_t(1) << 28;

struct Shape {  // of a call; every rank's must be the same
    char name[24];
    size_t count;
    int type, operation, root;
};

struct Meeting {
    std::atomic<int> arrived, struck;
    struct {
        int gpu, process, version;
        std::atomic<long> posted;  // how many calls' inputs it has put in its mailboxes
        Shape shapes[2];
    } ranks[MOST_RANKS];
};

struct ncclComm {
    int rank, size;
    Meeting* meeting;
    char* mail;  // two mailboxes for each rank, used in turn
    CUcontext context;
    CUstream stream;
    ncclResult_t async_error;
    long calls;
    bool is_victim;
};

extern std::vector<ncclComm*> communicators;
extern int group_depth;
extern std::vector<std::function<ncclResult_t()>> deferred;  // until the outermost ncclGroupEnd

// A function of the stand-in libcuda. As in the real NCCL, it is found at run time.
#define DRIVER(type, name) reinterpret_cast<type>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))
inline CUcontext swap_context(CUcontext to) { return DRIVER(CUcontext (*)(CUcontext), "standin_swap_context")(to); }

struct InContext {
    CUcontext before;
    explicit InContext(CUcontext context) : before(swap_context(context)) {}
    ~InContext() { swap_context(before); }
};

inline int version() { return scenario::number("nccl_version", 22707); }
ncclResult_t warn(ncclResult_t error, const std::string& message);
bool holds_gpus(const ncclComm* comm, const std::string& key);
ncclResult_t strike(const ncclComm* comm, const std::string& place);
std::string fault_at(const ncclComm* comm, const std::string& place);
ncclResult_t finish_exchanges();
