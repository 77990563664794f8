// Ways to learn of things without polling.
#include <pthread.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <thread>

#include "rig.hpp"

namespace plain {
namespace {

/// Whether it is the event of that end's receives.
bool take_notification(ibv_comp_channel* channel, const End& end) {
  ibv_cq* queue = nullptr;
  void* user = nullptr;
  MUST(ibv_get_cq_event(channel, &queue, &user));
  ibv_ack_cq_events(queue, 1);
  return queue == end.receives && user == &end;
}

int try_notification(ibv_comp_channel* channel) {
  ibv_cq* queue = nullptr;
  void* user = nullptr;
  return ibv_get_cq_event(channel, &queue, &user);
}

void sleep_on_a_channel(Port& port, ibv_comp_channel* channel) {
  Couple both(port, {}, {.channel = channel});
  End& near = both.near;
  End& far = both.far;
  const auto send = [&](unsigned flags) {
    far.receive(1, {far.piece(0, 8)});
    MUST(near.post({.wr_id = 2, .opcode = IBV_WR_SEND, .send_flags = flags}, {near.piece(0, 8)}));
  };
  const auto drain = [&] { return next(far.receives) + next(near.sends); };

  MUST(ibv_req_notify_cq(far.receives, 0));
  say("readable before a message", is_readable(channel->fd, 0));
  send(0);
  say("poll wakes", is_readable(channel->fd, patience_ms));
  say("for the right queue", take_notification(channel, far));
  drain();
  send(0);
  drain();
  say("readable when not armed", is_readable(channel->fd, 0));

  const int watcher = epoll_create1(0);
  epoll_event event{EPOLLIN | EPOLLET};
  MUST(epoll_ctl(watcher, EPOLL_CTL_ADD, channel->fd, &event));
  MUST(ibv_req_notify_cq(far.receives, 1));
  send(0);
  drain();
  say("epoll wakes for an unsolicited message", epoll_wait(watcher, &event, 1, 0));
  send(IBV_SEND_SOLICITED);
  say("epoll wakes for a solicited one", epoll_wait(watcher, &event, 1, patience_ms));
  take_notification(channel, far);
  drain();
  close(watcher);

  for (int i = 0; i < 2; ++i) {
    MUST(ibv_req_notify_cq(far.receives, 0));
    send(0);
    drain();
  }
  for (int i = 0; i < 2; ++i) say("each arming gives an event", take_notification(channel, far));

  MUST(ibv_req_notify_cq(far.receives, 0));
  std::thread sleeper([&] { say("a sleeping thread wakes", take_notification(channel, far)); });
  send(0);
  sleeper.join();
  say("a channel in use", errno_name(ibv_destroy_comp_channel(channel)));
}

void end_a_wait(ibv_comp_channel* channel) {
  struct sigaction interrupt{};
  interrupt.sa_handler = [](int) {};
  MUST(sigaction(SIGUSR1, &interrupt, nullptr));
  std::atomic<bool> woken = false;
  std::thread sleeper([&] {
    say("a signal", outcome(try_notification(channel)));
    woken = true;
  });
  for (; !woken; std::this_thread::sleep_for(std::chrono::milliseconds(1)))
    pthread_kill(sleeper.native_handle(), SIGUSR1);
  sleeper.join();
  stop_blocking(channel->fd);
  say("without blocking", outcome(try_notification(channel)));
}

void run_low_on_shared_receives(Port& port) {
  ibv_srq_init_attr wanted{nullptr, {8, 1, 0}};
  ibv_srq* shared = MUST(ibv_create_srq(port.domain, &wanted));
  {
    Couple first(port, {}, {.shared = shared});
    Couple second(port, {}, {.shared = shared});
    for (const std::uint64_t id : {1, 2, 3}) first.far.receive(id, {first.far.piece(0, 8)});
    ibv_srq_attr limit{.srq_limit = 2};
    MUST(ibv_modify_srq(shared, &limit, IBV_SRQ_LIMIT));
    for (Couple* both : {&first, &second}) {
      say("an event before the limit", is_readable(port.context->async_fd, 0));
      MUST(both->near.post({.wr_id = 9, .opcode = IBV_WR_SEND}, {both->near.piece(0, 8)}));
      say("a shared receive", next(both->far.receives), next(both->near.sends));
    }
    ibv_async_event event{};
    MUST(ibv_get_async_event(port.context, &event));
    say("then", ibv_event_type_str(event.event_type), event.element.srq == shared);
    ibv_ack_async_event(&event);
    say("a shared queue in use", errno_name(ibv_destroy_srq(shared)));
  }
  MUST(ibv_destroy_srq(shared));
}

/// From the post on, no thread of the program is in the library.
__attribute__((no_sanitize("thread"))) void watch_memory(Port& port) {
  Couple both(port);
  const volatile char& last = both.far.memory[9999];
  MUST(both.near.post({.opcode = IBV_WR_RDMA_WRITE}, {both.near.put(0, std::string(10000, 'w'))}, &both.far));
  while (last != 'w') std::this_thread::yield();
  say("a watcher sees", static_cast<char>(last));
  await_completion(both.near.sends);
}

}  // namespace

void events(Port& port) {
  ibv_comp_channel* channel = MUST(ibv_create_comp_channel(port.context));
  sleep_on_a_channel(port, channel);
  end_a_wait(channel);
  MUST(ibv_destroy_comp_channel(channel));
  run_low_on_shared_receives(port);
  watch_memory(port);
}

}  // namespace plain
