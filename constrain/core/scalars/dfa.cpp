#include "scalars/dfa.hpp"

#include <map>
#include <numeric>
#include <set>
#include <unordered_map>

namespace constrain {
namespace {

// A wide alphabet makes states expensive, so the table is bounded along with their number.
constexpr int64_t kCellsPerState = 100;

// Hopcroft's partition refinement. Returns a block for each state and, last, for the dead state.
std::vector<int32_t> equivalent_states(const RawDfa& raw) {
  const size_t width = raw.alphabet.size(), dead = raw.accepting.size(), count = dead + 1;
  const auto slot = [&](size_t state, size_t column) {
    const int32_t target = state == dead ? kDead : raw.table[state * width + column];
    return (target == kDead ? dead : target) * width + column;
  };
  // The sources of each (target, class) pair, as linked lists.
  std::vector<int32_t> first_source(count * width, -1), next_source(count * width);
  for (size_t state = 0; state < count; ++state) {
    for (size_t column = 0; column < width; ++column) {
      int32_t& first = first_source[slot(state, column)];
      next_source[state * width + column] = first;
      first = static_cast<int32_t>(state);
    }
  }

  struct Block {
    int32_t begin, marked_end, end;
  };
  std::vector<Block> blocks{{0, 0, static_cast<int32_t>(count)}};
  std::vector<int32_t> order(count), place(count), block_of(count, 0), touched, waiting;
  std::iota(order.begin(), order.end(), 0);
  std::iota(place.begin(), place.end(), 0);
  const auto mark = [&](int32_t state) {
    Block& block = blocks[block_of[state]];
    if (block.marked_end == block.begin) touched.push_back(block_of[state]);
    const int32_t displaced = order[block.marked_end++];
    std::swap(order[place[state]], order[place[displaced]]);
    std::swap(place[state], place[displaced]);
  };
  // The smaller half becomes the new block, and only it has to split others in turn.
  const auto split_marked = [&] {
    for (const int32_t index : touched) {
      const Block whole = blocks[index];
      Block small{whole.begin, whole.begin, whole.marked_end};
      Block large{whole.marked_end, whole.marked_end, whole.end};
      if (small.end - small.begin > large.end - large.begin) std::swap(small, large);
      blocks[index] = large;
      if (small.begin == small.end) continue;
      const auto added = static_cast<int32_t>(blocks.size());
      for (int32_t at = small.begin; at < small.end; ++at) block_of[order[at]] = added;
      blocks.push_back(small);
      waiting.push_back(added);
    }
    touched.clear();
  };

  for (size_t state = 0; state < dead; ++state) {
    if (raw.accepting[state]) mark(static_cast<int32_t>(state));
  }
  split_marked();
  std::vector<int32_t> targets;
  while (!waiting.empty()) {
    const Block splitter = blocks[waiting.back()];
    waiting.pop_back();
    targets.assign(order.begin() + splitter.begin, order.begin() + splitter.end);
    for (size_t column = 0; column < width; ++column) {
      for (const int32_t target : targets) {
        for (int32_t source = first_source[target * width + column]; source >= 0;
             source = next_source[source * width + column]) {
          mark(source);
        }
      }
      split_marked();
    }
  }
  return block_of;
}

}  // namespace

Alphabet::Alphabet(const std::vector<CharacterSet>& sets, Effort* effort)
    : starts_{0, 0xD800, 0xE000, kLastCharacter + 1} {
  for (const CharacterSet& set : sets) {
    for (const CharacterRange range : set) {
      if (range.first > range.last || range.last > kLastCharacter) {
        throw std::invalid_argument("not a range of characters");
      }
      starts_.insert(starts_.end(), {range.first, static_cast<char32_t>(range.last + 1)});
    }
  }
  std::sort(starts_.begin(), starts_.end());
  starts_.erase(std::unique(starts_.begin(), starts_.end()), starts_.end());

  // Each set moves the intervals that it covers from their old labels to new ones.
  std::vector<uint32_t> labels(starts_.size() - 1, 0);
  std::unordered_map<uint32_t, uint32_t> moved;
  uint32_t last_label = 0;
  for (const CharacterSet& set : sets) {
    // Clearing takes as long as the table has ever been large.
    if (moved.bucket_count() > 256) moved = decltype(moved)();
    moved.clear();
    const uint32_t first_label = last_label;
    for (const CharacterRange range : set) {
      for (size_t index = interval_of(range.first); starts_[index] <= range.last; ++index) {
        labels[index] = moved.try_emplace(labels[index], ++last_label).first->second;
      }
    }
    if (effort) effort->spend(4 * set.size() + 2 * (last_label - first_label));
  }

  moved.clear();
  members_.emplace_back();
  for (size_t index = 0; index < labels.size(); ++index) {
    const bool surrogates = starts_[index] >= 0xD800 && starts_[index] < 0xE000;
    const uint32_t character_class =
        surrogates ? kSurrogates : moved.try_emplace(labels[index], size()).first->second;
    if (character_class == size()) members_.emplace_back();
    members_[character_class].push_back({starts_[index], starts_[index + 1] - 1});
    classes_.push_back(character_class);
  }
  for (char32_t character = 0; character < 128; ++character) {
    ascii_[character] = classes_[interval_of(character)];
  }
}

int32_t RawDfa::add_state(bool accepts) {
  if (static_cast<int64_t>(accepting.size()) >= max_states ||
      static_cast<int64_t>(table.size()) >= times(max_states, kCellsPerState)) {
    throw LimitError("the automaton is larger than Limits.pattern_states (" +
                     std::to_string(max_states) + ") allows");
  }
  table.resize(table.size() + alphabet.size(), kDead);
  accepting.push_back(accepts);
  return static_cast<int32_t>(accepting.size()) - 1;
}

Dfa::Dfa(const RawDfa& raw, int64_t steps)
    : steps_(steps + static_cast<int64_t>(4 * raw.table.size() + 8 * raw.accepting.size() +
                                          8 * raw.alphabet.intervals())) {
  const std::vector<int32_t> block_of = equivalent_states(raw);
  if (block_of.front() == block_of.back()) return;

  // Number the live blocks breadth first, and collect each class's transitions.
  const size_t width = raw.alphabet.size();
  std::vector<int32_t> number(block_of.size(), kDead), examples{0};
  std::vector<std::vector<int32_t>> columns(width);
  number[block_of[0]] = 0;
  for (size_t state = 0; state < examples.size(); ++state) {
    accepting_.push_back(raw.accepting[examples[state]]);
    for (size_t column = 0; column < width; ++column) {
      const int32_t target = raw.table[examples[state] * width + column];
      const int32_t block = target == kDead ? block_of.back() : block_of[target];
      if (block != block_of.back() && number[block] == kDead) {
        number[block] = static_cast<int32_t>(examples.size());
        examples.push_back(target);
      }
      columns[column].push_back(number[block]);
    }
  }

  std::map<std::vector<int32_t>, CharacterSet> alike;
  for (size_t column = 1; column < width; ++column) {
    CharacterSet& set = alike[columns[column]];
    const CharacterSet& members = raw.alphabet.classes()[column];
    set.insert(set.end(), members.begin(), members.end());
  }
  std::vector<CharacterSet> sets;
  for (auto& entry : alike) {
    CharacterSet& ranges = entry.second;
    std::sort(ranges.begin(), ranges.end(),
              [](CharacterRange left, CharacterRange right) { return left.first < right.first; });
    CharacterSet& merged = sets.emplace_back();
    for (const CharacterRange range : ranges) {
      if (!merged.empty() && merged.back().last + 1 == range.first) {
        merged.back().last = range.last;
      } else {
        merged.push_back(range);
      }
    }
  }
  alphabet_ = Alphabet(sets);
  table_.assign(examples.size() * alphabet_.size(), kDead);
  for (uint32_t column = 1; column < alphabet_.size(); ++column) {
    const auto& targets = columns[raw.alphabet.class_of(alphabet_.example(column))];
    for (size_t state = 0; state < targets.size(); ++state) {
      table_[state * alphabet_.size() + column] = targets[state];
    }
  }
}

Dfa Dfa::of_strings(const std::vector<std::string>& strings, int64_t max_states) {
  std::set<char32_t> characters;
  for (const std::string& text : strings) {
    for (size_t at = 0; at < text.size(); at += utf8_length(character_at(text, at))) {
      characters.insert(character_at(text, at));
    }
  }
  std::vector<CharacterSet> sets;
  for (const char32_t character : characters) sets.push_back({{character, character}});

  RawDfa raw{Alphabet(sets), max_states};
  raw.add_state(false);
  int64_t steps = 0;
  for (const std::string& text : strings) {
    int32_t state = 0;
    steps += static_cast<int64_t>(text.size()) + 2;
    for (size_t at = 0; at < text.size(); at += utf8_length(character_at(text, at))) {
      const uint32_t column = raw.alphabet.class_of(character_at(text, at));
      if (raw.next(state, column) == kDead) {
        const int32_t added = raw.add_state(false);
        raw.next(state, column) = added;
      }
      state = raw.next(state, column);
    }
    raw.accepting[state] = true;
  }
  return Dfa(raw, steps);
}

Dfa Dfa::of_substrings(std::string_view text, const Dfa& within) {
  std::u32string characters;
  int32_t state = 0;
  for (size_t at = 0; at < text.size();) {
    const char32_t character = character_at(text, at);
    at += utf8_length(character);
    state = within.after(state, character);
    if (state == kDead) characters += Substrings::kCut, state = within.after(0, character);
    if (state != kDead) characters += character;
    if (state == kDead) state = 0;
  }
  Dfa dfa;
  dfa.substrings_ = std::make_shared<const Substrings>(characters);
  dfa.accepting_.assign(dfa.substrings_->size(), true);
  return dfa;
}

int32_t Dfa::listed_target(int32_t state, char32_t character) const {
  int32_t target = kDead;
  substrings_->any_edge(state, {character, character}, [&](Substrings::Edge edge) {
    target = edge.target;
    return true;
  });
  return target;
}

Dfa Dfa::intersection(const Dfa& other, int64_t max_states) const {
  if (size() == 0) return *this;
  if (other.size() == 0) return other;
  std::vector<CharacterSet> sets = alphabet_.classes();
  sets.insert(sets.end(), other.alphabet_.classes().begin(), other.alphabet_.classes().end());
  RawDfa raw{Alphabet(sets), max_states};

  std::vector<std::pair<int32_t, int32_t>> pairs;
  std::unordered_map<int64_t, int32_t> numbers;
  const auto number = [&](int32_t left, int32_t right) {
    const auto [entry, added] = numbers.try_emplace(int64_t{left} * other.size() + right);
    if (added) {
      entry->second = raw.add_state(accepts(left) && other.accepts(right));
      pairs.emplace_back(left, right);
    }
    return entry->second;
  };
  number(0, 0);
  for (size_t state = 0; state < pairs.size(); ++state) {
    for (uint32_t column = 1; column < raw.alphabet.size(); ++column) {
      const int32_t left = after(pairs[state].first, raw.alphabet.example(column));
      const int32_t right = other.after(pairs[state].second, raw.alphabet.example(column));
      if (left == kDead || right == kDead) continue;
      const int32_t target = number(left, right);
      raw.next(state, column) = target;
    }
  }
  return Dfa(raw);
}

Dfa Dfa::complement() const {
  RawDfa raw{alphabet_, kUnbounded};
  const int32_t outside = size();
  for (int32_t state = 0; state <= outside; ++state) {
    raw.add_state(state == outside || !accepts(state));
    for (uint32_t column = 1; column < alphabet_.size(); ++column) {
      const int32_t target = state == outside ? kDead : next(state, column);
      raw.next(state, column) = target == kDead ? outside : target;
    }
  }
  return Dfa(raw);
}

bool Dfa::matches(std::string_view text) const {
  int32_t state = size() == 0 ? kDead : 0;
  for (size_t at = 0; at < text.size() && state != kDead;) {
    const char32_t character = character_at(text, at);
    state = after(state, character);
    at += utf8_length(character);
  }
  return state != kDead && accepts(state);
}

}  // namespace constrain
