// What `yonder info` finds out, by trying things.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "yonder/rdma/attributes.hpp"

namespace yonder::cli {

struct TransportFinding {
  Transport transport{};
  bool works = false;
  std::string reason;
  /// What a connection over it would be.
  bool authenticated = false;
  bool encrypted = false;
};

struct DeviceFinding {
  rdma::DeviceAttributes attributes;
  std::vector<rdma::PortAttributes> ports;
};

struct HostSurvey {
  std::vector<TransportFinding> transports;
  std::vector<DeviceFinding> devices;
  std::optional<std::uint64_t> locked_memory;  ///< Unset if there is no limit.
  /// The kernel's settings for transparent huge pages; empty if it has none.
  std::string private_huge_pages;
  std::string shared_huge_pages;
  std::vector<std::string> advice;
  std::string key_file;  ///< Empty for none.
  std::size_t keys = 0;
};

HostSurvey survey_host();

/// Each transport that the address allows, in order of preference.
std::vector<TransportFinding> survey_peer(const Address& address);

}  // namespace yonder::cli
