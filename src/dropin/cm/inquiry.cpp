// Datagram identifiers do not connect: the client only learns the number and key of the server's queue pair. It
// asks with a connection request, and the answer comes in the reject. docs/protocols.md has the bytes.
#include "dropin/cm/identifier.hpp"

namespace yonder::dropin {
namespace {

constexpr std::uint16_t inquiry_magic = 0x7975;  // "yu"
constexpr std::uint8_t inquiry_version = 1;
constexpr std::size_t inquiry_size = 3;
constexpr std::size_t answer_size = 12;
/// InfiniBand's statuses of a service resolution reply.
enum class Answer : std::uint8_t { accepted, no_such_service, rejected };

}  // namespace

std::optional<Bytes> read_inquiry(Bytes data) noexcept {
  Reader reader(data.data());
  if (data.size() < inquiry_size || reader.get<std::uint16_t>() != inquiry_magic ||
      reader.get<std::uint8_t>() != inquiry_version) {
    return {};
  }
  return data.subspan(inquiry_size);
}

void inquire(Identifier& id, Bytes data) {
  require(inquiry_size + data.size() <= rdma::max_connect_data, "the request has at most 53 bytes of private data");
  std::vector<std::byte> bytes(inquiry_size + data.size());
  Writer(bytes.data()).put<2>(inquiry_magic).put<1>(inquiry_version).put(data);
  rdma::CompletionQueue completions(Runtime::get().engine, Runtime::get().device, 2);
  rdma::QueuePair pair(default_domain().domain, link_to_peer(id), completions, completions, id.tag(), {1, 1, 1, 1});
  pair.connect({.private_data = bytes});
  id.inquiry = {std::move(completions), std::move(pair)};
  id.state = Identifier::State::connecting;
}

void answer_inquiry(Identifier& id, std::optional<std::uint32_t> number, Bytes data) {
  require(answer_size + data.size() <= rdma::max_reject_data, "the answer has at most 136 bytes of private data");
  std::vector<std::byte> bytes(answer_size + data.size());
  Writer writer(bytes.data());
  writer.put<2>(inquiry_magic).put<1>(inquiry_version);
  writer.put<1>(static_cast<std::uint8_t>(number ? Answer::accepted : Answer::rejected));
  writer.put<4>(number.value_or(0)).put<4>(RDMA_UDP_QKEY).put(data);
  id.request->reject(bytes);
  id.state = Identifier::State::ended;
}

void take_answer(Identifier& id, const rdma::Event& news) {
  id.inquiry.reset();
  id.state = Identifier::State::ended;
  const Bytes bytes = news.private_data;
  if (bytes.size() < answer_size || !read_inquiry(bytes)) {
    const int error = news.error ? errno_of(*news.error) : ECONNREFUSED;
    return id.report(RDMA_CM_EVENT_UNREACHABLE,
                     error == ECONNREFUSED ? static_cast<int>(Answer::no_such_service) : -error);
  }
  Reader reader(&bytes[inquiry_size]);
  const int status = reader.get<std::uint8_t>();
  auto event = Identifier::make_event(id, status == 0 ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_UNREACHABLE,
                                      status, bytes.subspan(answer_size));
  event->param.ud.ah_attr = route_to(gid_from(id.route.addr.addr.ibaddr.dgid));
  event->param.ud.qp_num = reader.get<std::uint32_t>();
  event->param.ud.qkey = reader.get<std::uint32_t>();
  id.events->push(std::move(event));
}

}  // namespace yonder::dropin
