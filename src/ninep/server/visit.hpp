#pragma once

#include "base/thread_pool.hpp"
#include "ninep/next_change.hpp"
#include "ninep/server/session.hpp"

namespace yonder::ninep::server {

/// What all of a server's clients use.
struct Facilities {
  Context& context;
  std::shared_ptr<Export> tree;
  TransportOptions transport;
  std::uint32_t max_files;
  std::unique_ptr<ThreadPool> workers;  ///< Null once the server is destroyed.
};

/// One client's connection. It stays on the context's thread, and has the workers answer the requests.
class Visit : public std::enable_shared_from_this<Visit> {
 public:
  Visit(Facilities& facilities, Connection connection)
      : facilities_(facilities), responder_(facilities.context, std::move(connection), facilities.transport) {}

  /// Serves until the connection ends, and gives the cause.
  Task<Error> serve();
  /// Requests that come from now on fail.
  Task<> close() { return responder_.close(); }
  void abort(const Error& why) { responder_.abort(why); }

 private:
  /// On the heap, since the request's views point into the call.
  struct Job {
    Responder::Call call;
    Request request;
    Buffer reply;
  };

  Task<> serve_one();
  Task<Buffer> start_session(Tversion request);
  void hand_over(std::unique_ptr<Job> job);
  void on_done(const Job& job);
  void end_session();

  Facilities& facilities_;
  Responder responder_;
  std::shared_ptr<Session> session_;
  bool session_used_ = false;
  std::size_t jobs_ = 0;
  Event job_done_;
};

}  // namespace yonder::ninep::server
