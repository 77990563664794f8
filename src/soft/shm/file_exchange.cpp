#include "soft/shm/file_exchange.hpp"

#include "soft/shm/hello.hpp"

namespace yonder::soft::shm {

void FileExchange::request(std::uint32_t segment_key) noexcept {
  if (awaited_key_ != 0 || reply_) return;
  if (send_packet(socket_, FileMessage{FileMessage::Type::request, segment_key}.encode()))
    awaited_key_ = segment_key;
}

void FileExchange::on_message(Bytes bytes, Descriptor file) noexcept {
  const std::optional<FileMessage> message = FileMessage::decode(bytes);
  if (!message || message->segment_key == 0) return;
  if (message->type == FileMessage::Type::request) return answer(message->segment_key);
  if (message->type != FileMessage::Type::reply || message->segment_key != awaited_key_) return;
  reply_ = Reply{std::exchange(awaited_key_, 0),
                 {std::move(file), message->offset, message->length, message->writable},
                 peer_is_own_user_};
}

void FileExchange::answer(std::uint32_t segment_key) const noexcept {
  if (const auto segment = domain_ == nullptr ? nullptr : domain_->find_adopted_file(segment_key)) {
    const FileRange& range = segment->adopted;
    const FileMessage reply{FileMessage::Type::reply, segment_key, range.offset, range.length, range.writable};
    if (send_packet(socket_, reply.encode(), std::array{range.file.get()})) return;
  }
  send_packet(socket_, FileMessage{FileMessage::Type::reply, segment_key}.encode());
}

}  // namespace yonder::soft::shm
