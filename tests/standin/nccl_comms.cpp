// libnccl: communicators, groups and planted faults.
#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "nccl_comm.h"

std::vector<ncclComm*> communicators;
int group_depth;
std::vector<std::function<ncclResult_t()>> deferred;

__attribute__((constructor)) static void on_load() { scenario::misbehave("load_nccl"); }

static bool is_set(const std::string& assignment) {
    size_t equals = assignment.find('=');
    const char* value = getenv(assignment.substr(0, equals).c_str());
    return value && assignment.substr(equals + 1) == value;
}

static void say(const char* level, const std::string& message) {
    if (is_set("NCCL_DEBUG=INFO")) printf("simulated:%d:%d [0] %s %s\n", getpid(), getpid(), level, message.c_str());
}

ncclResult_t warn(ncclResult_t error, const std::string& message) {
    say("init.cc:1 NCCL WARN", message);
    return error;
}

static std::vector<int> gpus_under(const std::string& key) {
    std::vector<int> gpus;
    std::istringstream words(scenario::text(key));
    for (std::string word; std::getline(words, word, ',');) gpus.push_back(std::stoi(word));
    return gpus;
}

bool holds_gpus(const ncclComm* comm, const std::string& key) {
    auto *first = comm->meeting->ranks, *last = first + comm->size;
    for (int gpu : gpus_under(key))
        if (std::none_of(first, last, [&](auto& rank) { return rank.gpu == gpu; })) return false;
    return true;
}

static bool fault_applies(const ncclComm* comm) {
    auto* ranks = comm->meeting->ranks;
    std::string cure = scenario::text("nccl_fault_cure"), needs = scenario::text("nccl_fault_needs");
    if (scenario::text("nccl_fault").empty() || comm->size < scenario::number("nccl_fault_ranks", 2)) return false;
    if (!holds_gpus(comm, "nccl_fault_gpus") || (!cure.empty() && is_set(cure))) return false;
    if (!needs.empty() && !is_set(needs)) return false;
    if (scenario::number("nccl_fault_grouped") && ranks[0].process != ranks[1].process) return false;
    return true;
}

// Counted in a file, since each trial has new processes.
static bool has_strikes_left() {
    if (scenario::text("nccl_fault_times").empty()) return true;
    std::ofstream count(scenario::folder() + "/strikes", std::ios::app | std::ios::ate);
    count << 'x';
    return count.tellp() <= scenario::number("nccl_fault_times");
}

std::string fault_at(const ncclComm* comm, const std::string& place) {
    std::string at = scenario::text("nccl_fault_at");
    return comm->is_victim && (at.empty() ? place != "init" : at == place) ? scenario::text("nccl_fault") : "";
}

ncclResult_t strike(const ncclComm* comm, const std::string& place) {
    std::string action = fault_at(comm, place), message = scenario::text("nccl_fault_warn");
    if (action.empty()) return ncclSuccess;
    if (!message.empty()) warn(ncclSuccess, message);
    bool acts_now = action == "crash" || action == "exit" || isdigit(action[0]) || place == "init";
    return acts_now ? ncclResult_t(scenario::misbehave("nccl_fault")) : ncclSuccess;
}

static void* map_file(const std::string& path, size_t size) {
    int file = open(path.c_str(), O_RDWR | O_CREAT, 0600);
    void* bytes = file < 0 || ftruncate(file, size) ? MAP_FAILED : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return bytes == MAP_FAILED ? nullptr : bytes;
}

// A test may write a real banner over this one, which states no version.
EXPORT const char standin_banner[] = "NCCL version x.xx.x+cudaxx.x";

EXPORT ncclResult_t ncclGetVersion(int* code) { return *code = version(), ncclSuccess; }
EXPORT const char* ncclGetErrorString(ncclResult_t error) {
    const char* texts[] = {"no error", "unhandled cuda error", "unhandled system error", "internal error",
                           "invalid argument", "invalid usage", "remote process exited or there was a network error",
                           "NCCL operation in progress"};
    return texts[error];
}

// The name starts after a NUL, so that an id handled as a C string is lost.
EXPORT ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
    if (int error = scenario::misbehave("ncclGetUniqueId")) return ncclResult_t(error);
    *id = {};
    char* path = strcpy(id->internal + 1, "/dev/shm/nccl-XXXXXX");
    int file = mkstemp(path);
    if (file < 0 || !map_file(path, sizeof(Meeting))) return warn(ncclSystemError, "Error while creating shared memory segment");
    close(file);
    return ncclSuccess;
}

static ncclResult_t connect(ncclComm* comm, const std::string& path) {
    auto* ranks = comm->meeting->ranks;
    while (comm->meeting->arrived < comm->size) usleep(1000);
    for (int peer = 0; peer < comm->size; peer++) {
        if (ranks[peer].version != version()) return warn(ncclInvalidUsage, "Mismatched NCCL version detected");
        if (peer != comm->rank && ranks[peer].gpu == ranks[comm->rank].gpu && !getenv("NCCL_HOSTID"))
            return warn(ncclInvalidUsage, "Duplicate GPU detected : rank " + std::to_string(comm->rank) + " and rank " +
                                              std::to_string(peer) + " both on CUDA device 1a000");
    }
    if (comm->rank == 0) comm->meeting->struck = fault_applies(comm) && has_strikes_left() ? 1 : -1;
    while (!comm->meeting->struck) usleep(1000);
    std::vector<int> gpus = gpus_under("nccl_fault_gpus");
    comm->is_victim = comm->meeting->struck > 0 && (gpus.empty() || gpus[0] == ranks[comm->rank].gpu);
    if (ncclResult_t error = strike(comm, "init")) return error;
    unlink(path.c_str());  // as in the real one, a rank that dies earlier leaves the file
    const char* route = getenv("NCCL_HOSTID") ? "NET/Socket/0" : is_set("NCCL_P2P_DISABLE=1") ? "SHM/direct/direct" : "P2P/CUMEM";
    if (comm->size > 1) say("NCCL INFO", std::string("Channel 00/0 : 0[0] -> 1[1] via ") + route);
    return ncclSuccess;
}

EXPORT ncclResult_t ncclCommInitRank(ncclComm_t* handle, int size, ncclUniqueId id, int rank) {
    auto current_gpu = DRIVER(int (*)(), "standin_current_gpu");
    if (!current_gpu || current_gpu() < 0) return warn(ncclUnhandledCudaError, "Cuda failure 'no CUDA-capable device is detected'");
    std::string path = id.internal + 1;
    if (rank < 0 || rank >= size || size > MOST_RANKS || access(path.c_str(), F_OK)) return ncclInvalidArgument;
    size_t header = 1 << 16;
    auto* meeting = static_cast<Meeting*>(map_file(path, header + 2 * size * MAILBOX_BYTES));
    auto* comm = *handle = new ncclComm{rank, size, meeting, reinterpret_cast<char*>(meeting) + header, swap_context(nullptr)};
    communicators.push_back(comm);
    meeting->ranks[rank].gpu = current_gpu(), meeting->ranks[rank].process = getpid(), meeting->ranks[rank].version = version();
    meeting->arrived++;
    if (version() >= 21400 && is_set("NCCL_COMM_BLOCKING=0")) return ncclInProgress;
    if (!group_depth) return connect(comm, path);
    deferred.push_back([=] { return connect(comm, path); });
    return ncclSuccess;
}

EXPORT ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) { return *error = comm->async_error, ncclSuccess; }

EXPORT ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    for (int peer = 0; peer < comm->size; peer++)
        if (comm->meeting->ranks[peer].posted != comm->calls) return warn(ncclInvalidUsage, "destroyed with work under way");
    return ncclResult_t(scenario::misbehave("ncclCommDestroy"));
}

EXPORT ncclResult_t ncclGroupStart() { return group_depth++, ncclSuccess; }

EXPORT ncclResult_t ncclGroupEnd() {
    if (!group_depth) return warn(ncclInvalidUsage, "ncclGroupEnd: not in a group call.");
    if (--group_depth) return ncclSuccess;
    if (communicators.size() > 1 && version() >= 21300 && is_set("CUDA_LAUNCH_BLOCKING=1") && communicators[0]->calls)
        return warn(ncclInvalidUsage, "with blocking launches on one thread's GPUs, this would deadlock");
    for (auto& step : std::exchange(deferred, {}))
        if (ncclResult_t error = step()) return error;
    return finish_exchanges();
}
