#pragma once

#include <memory>
#include <string>

#include "ninep/channel.hpp"
#include "yonder/ninep/client.hpp"

namespace yonder::ninep::client {

class Session;

/// A fid. If the server has it, destruction clunks it in the background.
class Handle {
 public:
  explicit Handle(std::shared_ptr<Session> session);
  Handle(Handle&& other) noexcept
      : session_(std::move(other.session_)), fid_(other.fid_), held_(std::exchange(other.held_, false)) {}
  Handle& operator=(Handle other) noexcept;
  ~Handle();

  [[nodiscard]] Fid fid() const noexcept { return fid_; }
  [[nodiscard]] Session& session() const noexcept { return *session_; }
  void set_held(bool held) noexcept { held_ = held; }

 private:
  std::shared_ptr<Session> session_;
  Fid fid_;
  bool held_ = false;
};

/// A reply, with the message that its views point into.
template <class Reply>
struct Answer {
  std::unique_ptr<Message> message;
  Reply reply;
};

/// "`path`: the cause", with the errno.
Error file_error(std::string_view path, int number);

/// Typed requests and path walks, on an attached connection.
class Session : public std::enable_shared_from_this<Session> {
 public:
  static constexpr Fid root = 0;

  Session(Context& loop, Requester opened, const ClientOptions& given)
      : context(loop), requester(std::move(opened)), options(given) {}

  Task<> attach(std::string export_name);

  /// Errors name `path`. It and the request's views have to last until the task has ended.
  template <class Request>
  Task<Answer<typename Request::Reply>> call(std::string_view path, const Request& request) {
    if (encoded_size(request) > message_size) throw file_error(path, ENAMETOOLONG);
    return exchange<typename Request::Reply>(path, make_message(context.domain(), Request::type, request));
  }

  template <class Reply>
  Task<Answer<Reply>> exchange(std::string_view path, Buffer request) {
    const Type type = Header::of(request.bytes()).type;
    Answer<Reply> answer;
    answer.message = std::make_unique<Message>(co_await requester.call(std::move(request)));
    check_reply(path, type, *answer.message);
    answer.reply = decode<Reply>(*answer.message);
    co_return answer;
  }

  Task<Handle> walk(std::string_view path, Links links);
  /// To the directory that holds the last name of `path`.
  Task<Handle> walk_to_parent(std::string_view path);
  /// Throws if that is `.` or `..`, or if there is none.
  static Name last_name(std::string_view path);

  Fid new_fid() noexcept;

  Context& context;
  Requester requester;
  const ClientOptions options;
  std::uint32_t message_size = min_message_size;

 private:
  void check_reply(std::string_view path, Type request, Bytes reply) const;
  Task<Handle> walk(std::string_view path, std::vector<std::string> names, Links links);

  Fid last_fid_ = root;
};

}  // namespace yonder::ninep::client

namespace yonder::ninep {

struct File::Core {
  Core(client::Handle opened, std::string name, std::uint32_t unit) noexcept
      : handle(std::move(opened)), path(std::move(name)), io_unit(unit) {}

  client::Handle handle;
  std::string path;
  std::uint32_t io_unit;
};

}  // namespace yonder::ninep
