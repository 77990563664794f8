#pragma once

namespace yonder {

template <class T, class Tag>
class List;

/// Derive from this to be a member of one List<T, Tag> at a time. A destroyed member leaves its list.
template <class Tag = void>
class Hook {
 public:
  Hook() noexcept = default;
  Hook(const Hook&) = delete;
  Hook& operator=(const Hook&) = delete;
  ~Hook() { unlink(); }

  [[nodiscard]] bool linked() const noexcept { return next_ != this; }
  void unlink() noexcept {
    next_->previous_ = previous_;
    previous_->next_ = next_;
    next_ = previous_ = this;
  }

 private:
  template <class, class>
  friend class List;
  Hook* next_ = this;
  Hook* previous_ = this;
};

/// An intrusive list: it owns nothing and never allocates.
template <class T, class Tag = void>
class List {
 public:
  [[nodiscard]] bool empty() const noexcept { return !head_.linked(); }
  [[nodiscard]] T& front() const noexcept { return static_cast<T&>(*head_.next_); }
  [[nodiscard]] T& back() const noexcept { return static_cast<T&>(*head_.previous_); }

  /// The item after `item`, or null.
  [[nodiscard]] T* after(const T& item) const noexcept {
    Hook<Tag>* next = static_cast<const Hook<Tag>&>(item).next_;
    return next == &head_ ? nullptr : static_cast<T*>(next);
  }

  /// Takes the item out of the list that it was in.
  void push_back(T& item) noexcept {
    Hook<Tag>& hook = item;
    if (hook.linked()) hook.unlink();
    hook.previous_ = head_.previous_;
    hook.next_ = &head_;
    head_.previous_->next_ = &hook;
    head_.previous_ = &hook;
  }

  T& pop_front() noexcept {
    T& item = front();
    head_.next_->unlink();
    return item;
  }

  /// Moves every item of `other` to the end of this list.
  void splice(List& other) noexcept {
    if (other.empty()) return;
    other.head_.next_->previous_ = head_.previous_;
    head_.previous_->next_ = other.head_.next_;
    other.head_.previous_->next_ = &head_;
    head_.previous_ = other.head_.previous_;
    other.head_.next_ = other.head_.previous_ = &other.head_;
  }

  /// `visit` may remove the item that it is given, but no other.
  template <class Visit>
  void for_each(Visit visit) {
    for (Hook<Tag>* hook = head_.next_; hook != &head_;) {
      Hook<Tag>* next = hook->next_;
      visit(static_cast<T&>(*hook));
      hook = next;
    }
  }

 private:
  Hook<Tag> head_;
};

}  // namespace yonder
