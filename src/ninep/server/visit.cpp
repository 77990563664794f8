#include "ninep/server/visit.hpp"

#include "base/errors.hpp"

namespace yonder::ninep::server {
namespace {

template <class... Types>
bool is_one_of(const Request& request) noexcept {
  return (std::holds_alternative<Types>(request) || ...);
}

}  // namespace

Task<Error> Visit::serve() {
  std::optional<Error> cause;
  try {
    for (;;) co_await serve_one();
  } catch (...) {
    cause = current_error();
  }
  responder_.abort(*cause);
  end_session();
  // Until then the client counts, or it could pile up requests by connecting again.
  while (jobs_ > 0) co_await next_change(job_done_);
  co_return *cause;
}

Task<> Visit::serve_one() {
  const Domain& domain = facilities_.context.domain();
  auto job = std::make_unique<Job>();
  job->call = co_await responder_.next();
  job->request = decode_request(job->call.request);
  const std::uint64_t id = job->call.id;

  if (responder_.state() != State::connected) {
    job->reply = refusal_message(domain, ESHUTDOWN);
  } else if (const auto* version = std::get_if<Tversion>(&job->request)) {
    job->reply = co_await start_session(*version);
  } else if (!session_) {
    malformed("it comes before a version has been agreed");
  } else if (job->call.request.size() > session_->message_size()) {
    malformed("it is larger than was agreed");
  } else if (const auto* read = std::get_if<Tread>(&job->request)) {
    job->reply = session_->answer_at_once(*read);
  }
  if (!job->reply.empty()) co_return responder_.reply(id, job->reply);
  if (is_one_of<Tread, Treaddir, Tgetattr, Treadlink, Tstatfs, Tgetlock>(job->request))
    responder_.allow_dropping(id);
  hand_over(std::move(job));
}

// A version ends all that came before it.
Task<Buffer> Visit::start_session(Tversion request) {
  while (jobs_ > 0) co_await next_change(job_done_);
  end_session();
  const Domain& domain = facilities_.context.domain();
  const std::uint32_t size = std::min(request.message_size, facilities_.transport.message_size);
  if (size < min_message_size) co_return refusal_message(domain, EMSGSIZE);
  if (request.version == dialect) {
    session_ = std::make_shared<Session>(facilities_.tree, domain, size, facilities_.max_files);
  }
  co_return make_message(domain, reply_to(Type::version), Rversion{size, session_ ? dialect : "unknown"});
}

void Visit::hand_over(std::unique_ptr<Job> job) {
  Context& context = facilities_.context;
  facilities_.workers->run(
      [&context, self = shared_from_this(), session = session_, job = std::move(job)]() mutable {
        try {
          job->reply = session->answer(job->request);
        } catch (const std::exception&) {
          // Out of memory, which `on_done` sees by the missing reply.
        }
        session.reset();
        // The visit goes along, so that it never ends on this thread.
        context.post([self = std::move(self), job = std::move(job)] { self->on_done(*job); });
      });
  ++jobs_;
  session_used_ = true;
}

void Visit::on_done(const Job& job) {
  --jobs_;
  if (job.reply.empty()) {
    responder_.abort({Errc::out_of_memory, "there was no memory for a reply"});
  } else {
    responder_.reply(job.call.id, job.reply);
  }
  job_done_.set();
}

// Closing files may be slow too.
void Visit::end_session() {
  if (std::exchange(session_used_, false) && facilities_.workers)
    facilities_.workers->run([ended = std::move(session_)] {});
  session_.reset();
}

}  // namespace yonder::ninep::server
