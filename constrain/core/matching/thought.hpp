// Follows the thought before an answer, by the output's text alone.
//
// While the thought lasts, the output has a lower limit: the thought's tokens, and then those of
// the cheapest ending. That forces the marker which closes the thought, just as any limit forces an
// ending. Once the marker is written, the lower limit is gone.
#pragma once

#include "matching/grammar.hpp"
#include "tokens/markers.hpp"

namespace constrain {

struct ThoughtRules {
  std::string opener, closer;  // Without an opener, the model cannot begin a thought itself.
  bool is_open;                // Whether the output begins within one.
  bool has_other_messages;     // Whether others that end in the closer may come before one.
  Markers markers;
  int64_t tokens;      // For the thought and the cheapest ending after it.
  int64_t latest_end;  // For those, counted from the start of the output.
  // Where an answer could also begin with the opener: the grammar of what follows that as a
  // thought.
  std::shared_ptr<const Grammar> within;
};

class Thought {
 public:
  Thought() = default;
  explicit Thought(const ThoughtRules& rules)
      : phase_(rules.is_open ? Phase::kWithin : Phase::kBefore),
        end_(std::min(rules.latest_end, rules.is_open ? rules.tokens : kUnbounded)) {}

  // The lower limit, or `kUnbounded` outside a thought.
  int64_t limit() const { return phase_ == Phase::kWithin ? end_ : kUnbounded; }

  // `position` counts the tokens up to the end of the text. If it opens a thought, this returns
  // what it has after the opener.
  std::optional<std::string_view> read(const ThoughtRules& rules, std::string_view text,
                                       int64_t position) {
    std::optional<std::string_view> opened;
    while (!text.empty() && phase_ != Phase::kAfter) {
      const char byte = text.front();
      text.remove_prefix(1);
      if (phase_ == Phase::kBefore && marker_.empty() && (byte == ' ' || byte == '\n')) continue;
      marker_ += byte;
      if (phase_ != Phase::kBefore) {
        while (!starts_with(rules.closer, marker_)) marker_.erase(0, 1);
        // Some models go on with another thought, which shares the tokens of the first.
        if (marker_ == rules.closer) turn_to(Phase::kBefore);
      } else if (marker_ == rules.opener) {
        end_ = std::min(end_, plus(position, rules.tokens)), opened = text;
        turn_to(Phase::kWithin);
      } else if (!starts_with(rules.opener, marker_)) {
        turn_to(rules.has_other_messages ? Phase::kInOtherMessage : Phase::kAfter);
      }
    }
    return opened;
  }

 private:
  enum class Phase : uint8_t { kBefore, kWithin, kInOtherMessage, kAfter };

  void turn_to(Phase phase) { phase_ = phase, marker_.clear(); }

  Phase phase_ = Phase::kAfter;
  std::string marker_;  // As much of the next one as is written.
  int64_t end_ = kUnbounded;
};

}  // namespace constrain
