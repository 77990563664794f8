// The libFuzzer target for the 9P decoder. It may refuse a message with an Error; what it accepts must be written
// back as the same bytes.
#include <algorithm>
#include <cstdlib>

#include "ninep/codec.hpp"
#include "yonder/error.hpp"

namespace {

using namespace yonder;
using namespace yonder::ninep;

template <class Body>
void expect_same_again(const Body& body, Bytes message) {
  const Header header = Header::of(message);
  std::vector<std::byte> again(encoded_size(body));
  encode(header.type, body, again.data());
  set_tag(again.data(), header.tag);
  if (!std::equal(again.begin(), again.end(), message.begin(), message.end())) std::abort();
}

template <class... Requests>
void decode_reply(Bytes message, std::type_identity<std::variant<Unsupported, Requests...>> /*all*/) {
  const Type type = Header::of(message).type;
  ((type == reply_to(Requests::type) ? expect_same_again(decode<typename Requests::Reply>(message), message)
                                     : void()),
   ...);
  if (type != reply_to(Type::readdir)) return;
  for (Decoder entries(decode<Just<Bytes>>(message).value); !entries.done();)
    is_plain_name(entries.get<DirectoryEntry>().name);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const Bytes message = std::as_bytes(std::span(data, size));
  const auto check = [&]<class T>(const T& request) {
    if constexpr (!std::is_same_v<T, Unsupported>) expect_same_again(request, message);
  };
  try {
    Header::of(message).is_request() ? std::visit(check, decode_request(message))
                                     : decode_reply(message, std::type_identity<Request>());
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
