// The memory that a probe gives the slots of a plan, in place of the program's own arena.
#ifndef DEVPROF_PROBE_MEMORY_HPP
#define DEVPROF_PROBE_MEMORY_HPP

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace devprof_probe {

// The width of a guard. It is wider than the step from one thread's scratch to the next, so that an overrun cannot leap
// over it.
constexpr std::size_t guard_bytes = 128 * 1024;

[[noreturn]] inline void fail(const char *what) {
  std::printf("probe: unable %s\n", what);
  std::exit(2);
}

// Bytes with a guard on either side, which begin right after the one or end right before the other.
class Guarded {
 public:
  Guarded(std::size_t bytes, bool at_the_end) : bytes_(bytes) {
    const std::size_t page = sysconf(_SC_PAGESIZE);
    whole_pages_ = (bytes + page - 1) / page * page;
    void *mapped = mmap(nullptr, whole_pages_ + 2 * guard_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) fail("to map memory");
    pages_ = static_cast<unsigned char *>(mapped) + guard_bytes;
    data_ = at_the_end ? pages_ + whole_pages_ - bytes : pages_;
  }

  unsigned char *data() const { return data_; }
  bool is_open() const { return open_; }
  bool is_near(const unsigned char *address) const {
    return address >= pages_ - guard_bytes && address < pages_ + whole_pages_ + guard_bytes;
  }

  void open(int poison) {
    if (mprotect(pages_, whole_pages_, PROT_READ | PROT_WRITE)) fail("to open memory");
    std::memset(data_, poison, bytes_);
    open_ = true;
  }

  // Takes access away. The pages go back to the kernel, so that a probe takes little more memory than the arena does.
  void close() {
    if (mprotect(pages_, whole_pages_, PROT_NONE)) fail("to protect memory");
    madvise(pages_, whole_pages_, MADV_DONTNEED);
    open_ = false;
  }

 private:
  std::size_t bytes_, whole_pages_;
  unsigned char *pages_, *data_;
  bool open_ = false;
};

// A slot of the plan. `owner` is the index of the first slot of those that are the same memory.
struct Slot {
  std::string name;
  std::size_t offset, bytes;
  int first, last;
  std::size_t owner;
  unsigned char *data;

  bool is_alive(int step) const { return first <= step && step <= last; }
  // Returns whether an earlier step has left something in it. A loop over bands comes back to a step, and by then has
  // written some of the slot that outlasts the loop.
  bool holds_data(int step, int previous) const {
    const bool has_looped = step <= previous;
    return is_alive(step) && (first < step || (has_looped && last > previous));
  }
};

enum class Placing { arena, poisoned_arena, guard_after, guard_before };

class Memory {
 public:
  std::size_t arena_bytes = 0;
  std::vector<Slot> slots;

  Memory(const char *plan_file, Placing placing, int poison) : placing_(placing), poison_(poison) {
    read(plan_file);
    if (placing == Placing::arena || placing == Placing::poisoned_arena) {
      place_in_arena();
    } else {
      place_apart();
    }
  }

  const Slot *find(const std::string &name) const {
    const auto found = index_.find(name);
    return found == index_.end() ? nullptr : &slots[found->second];
  }

  // Returns the slot that an address is in or beside, if they lie apart. Of those that share memory, one that is alive.
  const Slot *nearest(const unsigned char *address, int step) const {
    const Slot *found = nullptr;
    for (const Slot &slot : slots) {
      const auto mapping = apart_.find(slot.owner);
      if (mapping == apart_.end() || !mapping->second.is_near(address)) continue;
      if (!found || slot.is_alive(step)) found = &slot;
    }
    return found;
  }

  void enter(int step, int previous) {
    if (placing_ == Placing::poisoned_arena) poison_arena(step, previous);
    if (!apart_.empty()) open_only_live_slots(step, previous);
  }

 private:
  void read(const char *plan_file) {
    std::FILE *file = std::fopen(plan_file, "r");
    if (!file || std::fscanf(file, "%zu", &arena_bytes) != 1) fail("to read the plan");
    char name[1024], owner[1024];
    Slot slot{};
    const char *line = "%1023s %zu %zu %d %d %1023s";
    while (std::fscanf(file, line, name, &slot.offset, &slot.bytes, &slot.first, &slot.last, owner) == 6) {
      slot.name = name;
      index_[name] = slots.size();
      slot.owner = index_[owner];
      slots.push_back(slot);
    }
    std::fclose(file);
  }

  void place_in_arena() {
    // As aligned as new[] would make it, and no better.
    const std::size_t alignment = 2 * sizeof(void *);
    Guarded arena((arena_bytes + alignment - 1) / alignment * alignment, true);
    arena.open(0);
    arena_ = arena.data();
    for (Slot &slot : slots) slot.data = arena_ + slot.offset;
  }

  void place_apart() {
    for (Slot &slot : slots) {
      if (!apart_.count(slot.owner)) apart_.emplace(slot.owner, Guarded(slot.bytes, placing_ == Placing::guard_after));
      slot.data = apart_.at(slot.owner).data();
    }
  }

  void poison_arena(int step, int previous) {
    std::vector<std::pair<std::size_t, std::size_t>> held = {{arena_bytes, arena_bytes}};
    for (const Slot &slot : slots) {
      if (slot.holds_data(step, previous)) held.emplace_back(slot.offset, slot.offset + slot.bytes);
    }
    std::sort(held.begin(), held.end());
    std::size_t at = 0;
    for (const auto &range : held) {
      if (range.first > at) std::memset(arena_ + at, poison_, range.first - at);
      at = std::max(at, range.second);
    }
  }

  void open_only_live_slots(int step, int previous) {
    std::vector<bool> alive(slots.size()), holds_data(slots.size());
    for (const Slot &slot : slots) {
      if (slot.is_alive(step)) alive[slot.owner] = true;
      if (slot.holds_data(step, previous)) holds_data[slot.owner] = true;
    }
    for (auto &entry : apart_) {
      Guarded &mapping = entry.second;
      if (alive[entry.first] && !holds_data[entry.first]) mapping.open(poison_);
      if (!alive[entry.first] && mapping.is_open()) mapping.close();
    }
  }

  Placing placing_;
  int poison_;
  unsigned char *arena_ = nullptr;
  std::map<std::string, std::size_t> index_;
  std::map<std::size_t, Guarded> apart_;
};

}  // namespace devprof_probe

#endif
