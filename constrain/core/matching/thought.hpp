// A token limit for the thought before an answer.
//
// While the thought lasts, the output has a lower limit: the thought's tokens, and then those of
// the cheapest ending. That forces the marker which closes the thought, just as any limit forces an
// ending. Once the marker is written, the lower limit is gone.
#pragma once

#include "tokens/markers.hpp"

namespace constrain {

struct ThoughtLimit {
  std::string opener;  // Empty if the output begins within the thought.
  std::string closer;
  Markers markers;
  int64_t tokens;  // For the thought and the cheapest ending after it.
};

// It reads the output's text, so it needs nothing of the machine.
class Thought {
 public:
  Thought() = default;
  explicit Thought(const ThoughtLimit& limit)
      : phase_(limit.opener.empty() ? Phase::kWithin : Phase::kBefore),
        end_(limit.opener.empty() ? limit.tokens : kUnbounded) {}

  // The lower limit, or `kUnbounded` outside a thought.
  int64_t limit() const { return phase_ == Phase::kWithin ? end_ : kUnbounded; }

  // `position` counts the tokens up to the end of the text.
  void read(const ThoughtLimit& limit, std::string_view text, int64_t position) {
    for (const char byte : text) {
      if (phase_ == Phase::kAfter) return;
      if (phase_ == Phase::kBefore && marker_.empty() && (byte == ' ' || byte == '\n')) continue;
      marker_ += byte;
      if (phase_ == Phase::kWithin) {
        while (!starts_with(limit.closer, marker_)) marker_.erase(0, 1);
        // Some models go on with another thought, which shares the tokens of the first.
        if (marker_ == limit.closer) turn_to(limit.opener.empty() ? Phase::kAfter : Phase::kBefore);
      } else if (marker_ == limit.opener) {
        end_ = std::min(end_, plus(position, limit.tokens));
        turn_to(Phase::kWithin);
      } else if (!starts_with(limit.opener, marker_)) {
        turn_to(Phase::kAfter);
      }
    }
  }

 private:
  enum class Phase : uint8_t { kBefore, kWithin, kAfter };

  void turn_to(Phase phase) { phase_ = phase, marker_.clear(); }

  Phase phase_ = Phase::kAfter;
  std::string marker_;  // As much of the next one as is written.
  int64_t end_ = kUnbounded;
};

}  // namespace constrain
