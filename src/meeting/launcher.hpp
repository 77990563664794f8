// What torchrun, mpirun and srun tell a process through its environment.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "meeting/ranks.hpp"
#include "yonder/address.hpp"

namespace yonder::meeting {

/// The port of a meeting whose address was given without one.
inline constexpr std::uint16_t default_port = 7475;

/// Empty if the variable is not set.
std::string_view variable(const char* name) noexcept;

/// Throws `invalid_argument`, which names the variable, if its value makes no sense.
std::optional<Place> place_from_launcher();
/// Whether the launcher says that the whole job runs on this host.
bool job_is_local();
/// The same for all ranks of a job, and as far as the launcher tells, for no other job.
std::string job_name();

/// `YONDER_MEET`, or else rank 0's host and a port that follows from the job's name. Nothing if the launcher does
/// not say where rank 0 runs, as mpirun does not across hosts.
std::optional<Address> address_from_launcher();
/// Where rank 0 listens for ranks that connect to `address`. A host's own name often resolves to loopback there.
Address listening_address(Address address);

/// `node07` for Slurm's `node[07-09,12],other`.
std::string first_host(std::string_view list);

}  // namespace yonder::meeting
