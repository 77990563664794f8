// What the kernel says that a process holds and does.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace yonder::test {

/// The names in a folder.
std::set<std::string> entries_of(const std::string& folder);

std::size_t open_descriptors();
std::size_t running_threads();
std::size_t resident_bytes();
/// What this process has mapped, shared and writable, from files in memory.
std::vector<std::span<std::byte>> shared_mappings();
/// Of all threads together.
std::chrono::microseconds processor_time();
/// Whether every thread of the process has stopped.
bool is_stopped(pid_t process);

/// Lowers the soft limit on one of this process's resources.
void set_limit(int resource, std::size_t value);

}  // namespace yonder::test
