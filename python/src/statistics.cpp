// Statistics as dictionaries, of which _statistics.py makes its classes.
#include "bindings.hpp"

namespace yonder::python {
namespace {

void put(nb::dict& fields, const char* name, std::uint64_t count) { fields[name] = count; }
void put(nb::dict& fields, const char* name, std::chrono::nanoseconds time) {
  fields[name] = std::chrono::duration<double>(time).count();
}

#define YONDER_PUT(name) put(fields, #name, from.name)

void put(nb::dict& outer, const char* name, const Latency& from) {
  nb::dict fields;
  YONDER_PUT(samples);
  YONDER_PUT(mean);
  YONDER_PUT(p50);
  YONDER_PUT(p90);
  YONDER_PUT(p99);
  YONDER_PUT(p999);
  YONDER_PUT(max);
  outer[name] = fields;
}

void put(nb::dict& outer, const char* name, const Bandwidth& from) {
  nb::dict fields;
  YONDER_PUT(current);
  YONDER_PUT(peak);
  outer[name] = fields;
}

void put(nb::dict& outer, const char* name, const std::vector<SizeClassStatistics>& classes) {
  nb::list list;
  for (const SizeClassStatistics& from : classes) {
    nb::dict fields;
    YONDER_PUT(size);
    YONDER_PUT(hits);
    YONDER_PUT(misses);
    YONDER_PUT(in_use);
    YONDER_PUT(peak_in_use);
    list.append(fields);
  }
  outer[name] = list;
}

}  // namespace

nb::dict to_python(const Statistics& from) {
  nb::dict fields;
  YONDER_PUT(sends);
  YONDER_PUT(receives);
  YONDER_PUT(writes);
  YONDER_PUT(reads);
  YONDER_PUT(atomics);
  YONDER_PUT(bytes_out);
  YONDER_PUT(bytes_in);
  YONDER_PUT(errors);
  YONDER_PUT(credit_stalls);
  YONDER_PUT(send_queue);
  YONDER_PUT(waiting);
  YONDER_PUT(receive_queue);
  YONDER_PUT(connections);
  YONDER_PUT(connections_made);
  YONDER_PUT(latency);
  YONDER_PUT(bandwidth_out);
  YONDER_PUT(bandwidth_in);
  YONDER_PUT(callback_time);
  YONDER_PUT(completion_time);
  YONDER_PUT(cpu_time);
  YONDER_PUT(uptime);
  YONDER_PUT(served_writes);
  YONDER_PUT(served_reads);
  YONDER_PUT(served_atomics);
  YONDER_PUT(served_bytes_in);
  YONDER_PUT(served_bytes_out);
  return fields;
}

nb::dict to_python(const PoolStatistics& from) {
  nb::dict fields;
  YONDER_PUT(bytes_in_use);
  YONDER_PUT(bytes_total);
  YONDER_PUT(peak_bytes_in_use);
  YONDER_PUT(peak_bytes_total);
  YONDER_PUT(bytes_in_huge_pages);
  YONDER_PUT(allocations);
  YONDER_PUT(frees);
  YONDER_PUT(hits);
  YONDER_PUT(misses);
  YONDER_PUT(size_classes);
  return fields;
}

#undef YONDER_PUT

}  // namespace yonder::python
