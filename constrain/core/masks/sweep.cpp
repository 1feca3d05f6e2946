#include "masks/sweep.hpp"

namespace constrain {
namespace {

// Each state costs a pass over the bytes, and with many of them a plain walk is quicker.
constexpr size_t kMostStates = 64;

uint8_t first_byte(char32_t character) {
  std::string bytes;
  append_utf8(bytes, character);
  return bytes[0];
}

class SweepFinder {
 public:
  SweepFinder(const TextRule& rule, bool quoted)
      : rule_(rule), dfa_(rule.dfa()), bytes_(dfa_.alphabet().size()) {
    for (uint32_t column = 1; column < bytes_.size(); ++column) {
      for (const CharacterRange range : dfa_.alphabet().classes()[column]) {
        for (int byte = first_byte(range.first); byte <= first_byte(range.last); ++byte) {
          if (byte < 0x80 ? !(quoted && must_escape(byte)) : byte >= 0xC2) bytes_[column].add(byte);
        }
      }
      raw_ |= bytes_[column];
    }
  }

  std::optional<Sweep> find(const TextPlace& place, int64_t horizon) {
    Sweep sweep{};
    choose_bytes(place.state, horizon, sweep);
    sweep.first = sweep.first & ~dead_bytes(place.state, place.length);
    if (sweep.first.empty() || !(letters_ & ~sweep.later).empty()) return std::nullopt;

    std::vector<int32_t> layer = targets({place.state}, sweep.first);
    // Where the length cannot end the string, a state need only be looked at the first time.
    const bool uncounted = rule_.maximum() == kUnbounded && rule_.minimum() <= place.length + 1;
    std::vector<bool> met(uncounted ? dfa_.size() : 0);
    bool skipped = false;
    for (sweep.length = 1; sweep.length < horizon; ++sweep.length) {
      if (uncounted) {
        const auto fresh =
            std::remove_if(layer.begin(), layer.end(), [&](int32_t state) { return met[state]; });
        skipped |= fresh != layer.end();
        layer.erase(fresh, layer.end());
        for (const int32_t state : layer) met[state] = true;
        if (layer.empty()) {
          sweep.length = horizon;
          break;
        }
      }
      ByteSet dead, live;
      for (const int32_t state : layer) {
        dead |= dead_bytes(state, place.length + sweep.length);
        live |= live_bytes(state, place.length + sweep.length);
      }
      sweep.others |= live & ~sweep.later;
      if (!(dead & sweep.later).empty()) {
        sweep.dead_beyond = !skipped && (live & sweep.later).empty();
        break;
      }
      layer = targets(layer, sweep.later);
    }
    sweep.others |= ByteSet::of("\"\\") & ~sweep.later;
    return sweep;
  }

 private:
  template <typename Test>
  ByteSet bytes_where(int32_t state, Test test) const {
    ByteSet bytes;
    for (uint32_t column = 1; column < bytes_.size(); ++column) {
      if (test(dfa_.next(state, column))) bytes |= bytes_[column];
    }
    return bytes;
  }
  ByteSet live_bytes(int32_t state, int64_t length) const {
    return bytes_where(state, [&](int32_t target) { return rule_.live(target, length + 1); });
  }
  ByteSet dead_bytes(int32_t state, int64_t length) const {
    return bytes_where(state, [&](int32_t target) { return !rule_.live(target, length + 1); });
  }
  bool takes_words(int32_t state) const {
    return state != kDead &&
           (letters_ & bytes_where(state, [](int32_t target) { return target == kDead; })).empty();
  }

  std::vector<int32_t> targets(const std::vector<int32_t>& states, const ByteSet& bytes) const {
    std::vector<int32_t> reached;
    for (uint32_t column = 1; column < bytes_.size(); ++column) {
      if ((bytes_[column] & bytes).empty()) continue;
      for (const int32_t state : states) reached.push_back(dfa_.next(state, column));
    }
    std::sort(reached.begin(), reached.end());
    reached.erase(std::unique(reached.begin(), reached.end()), reached.end());
    return reached;
  }

  // A guess, which `find` then checks: the bytes that always lead on to where words are taken.
  void choose_bytes(int32_t start, int64_t horizon, Sweep& sweep) const {
    const auto onward = [&](int32_t state) {
      const int32_t after_letter = dfa_.after(state, 'e');
      return raw_ & ~bytes_where(state, [&](int32_t target) {
               return target == kDead || (target != after_letter && !takes_words(target));
             });
    };
    sweep.first = onward(start);
    sweep.later = raw_;
    std::vector<int32_t> seen = targets({start}, sweep.first);
    size_t done = 0;
    for (int64_t depth = 1; depth < horizon && done < std::min(seen.size(), kMostStates); ++depth) {
      for (const size_t end = seen.size(); done < end; ++done) {
        if (!takes_words(seen[done])) {
          if (depth == 1) sweep.later = {};
          continue;
        }
        sweep.later = sweep.later & (onward(seen[done]) | letters_);
        for (const int32_t target : targets({seen[done]}, sweep.later)) {
          if (std::find(seen.begin(), seen.end(), target) == seen.end()) seen.push_back(target);
        }
      }
    }
  }

  const TextRule& rule_;
  const Dfa& dfa_;
  std::vector<ByteSet> bytes_;  // For each class, the first bytes of its unescaped characters.
  ByteSet raw_;
  const ByteSet letters_ = ByteSet::of("abcdefghijklmnopqrstuvwxyz");
};

}  // namespace

std::optional<Sweep> find_sweep(const TextRule& rule, const TextPlace& place, int64_t horizon,
                                bool quoted) {
  if (rule.dfa().substrings()) return std::nullopt;
  return SweepFinder(rule, quoted).find(place, horizon);
}

}  // namespace constrain
