#pragma once

#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/replies_to.hpp>
#include <caf/typed_actor.hpp>

#include "engine/trace/records.hpp"

namespace actorflow {

/// The run that a message belongs to, and what else a trace says about it.
struct Subject {
  uint64_t run = 0;
  uint64_t step = 0;
  int64_t bytes = 0;
  std::string_view label;
};

/// Every message travels in one of these. No message has a reply: an answer is a message of its own.
template <class Message>
struct Envelope {
  Message message;
  Subject subject;
  uint32_t sender = 0;
  /// On the tracer's clock, or 0 unless the message is to be recorded.
  int64_t sent = 0;
};

/// The interface of an actor that takes these messages.
template <class... Messages>
using Accepts = caf::typed_actor<caf::reacts_to<Envelope<Messages>>...>;

/// What a trace calls a message. One that has no `kind` of its own specialises this.
template <class Message>
inline constexpr MessageKind kind_of = Message::kind;

/// Asks an actor to finish what it has, and stop.
struct Close {
  static constexpr auto kind = MessageKind::close;
};

}  // namespace actorflow

// Messages never leave the process, so they need no serialisation.
template <class Message>
struct caf::allowed_unsafe_message_type<actorflow::Envelope<Message>> : std::true_type {};
