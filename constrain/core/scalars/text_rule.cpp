#include "scalars/text_rule.hpp"

#include <map>
#include <numeric>

namespace constrain {
namespace {

using Edges = std::vector<std::vector<int32_t>>;

// For each state, the states with a transition to it.
Edges sources_of(const Dfa& dfa) {
  Edges sources(dfa.size());
  for (int32_t state = 0; state < dfa.size(); ++state) {
    for (uint32_t column = 1; column < dfa.alphabet().size(); ++column) {
      const int32_t target = dfa.next(state, column);
      if (target == kDead) continue;
      if (sources[target].empty() || sources[target].back() != state) {
        sources[target].push_back(state);
      }
    }
  }
  return sources;
}

std::vector<int32_t> distances_to_accept(const Dfa& dfa, const Edges& sources) {
  std::vector<int32_t> distance(dfa.size(), -1), queue;
  for (int32_t state = 0; state < dfa.size(); ++state) {
    if (dfa.accepts(state)) distance[state] = 0, queue.push_back(state);
  }
  for (size_t index = 0; index < queue.size(); ++index) {
    for (const int32_t source : sources[queue[index]]) {
      if (distance[source] < 0) {
        distance[source] = distance[queue[index]] + 1;
        queue.push_back(source);
      }
    }
  }
  return distance;
}

// For each state, the greatest distance among the states that it leads to.
std::vector<int32_t> greatest_ahead(const std::vector<int32_t>& distances, const Edges& sources) {
  std::vector<int32_t> order(distances.size()), greatest(distances.size(), -1), waiting;
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int32_t left, int32_t right) { return distances[left] > distances[right]; });
  for (const int32_t origin : order) {
    for (waiting.assign(1, origin); !waiting.empty();) {
      const int32_t state = waiting.back();
      waiting.pop_back();
      if (greatest[state] >= 0) continue;
      greatest[state] = distances[origin];
      waiting.insert(waiting.end(), sources[state].begin(), sources[state].end());
    }
  }
  return greatest;
}

// The narrowest and the widest among the characters.
std::pair<Width, Width> widths_of(const CharacterSet& characters) {
  Width least = Width::kAny, most = Width::kPrintable;
  for (const auto [first, last] : characters) {
    if (first < ' ' || last > '~') most = Width::kAny;
    for (char32_t one = std::max(first, U' '); one <= std::min(last, U'~'); ++one) {
      const Width width = must_escape(one) ? Width::kQuoteOrBackslash : Width::kPrintable;
      least = std::min(least, width), most = std::max(most, width);
    }
  }
  return {least, most};
}

// The least length within which each state has either `enough` endings or all of its endings.
int64_t length_with_endings(const Dfa& dfa, int64_t enough) {
  // A language that is still short of endings by then has next to none. The steps take under 1 s.
  constexpr int64_t kLongest = 256, kMostSteps = 50'000'000;
  std::vector<int64_t> sizes;
  for (const CharacterSet& members : dfa.alphabet().classes()) {
    sizes.push_back(0);
    for (const auto [first, last] : members) sizes.back() += last - first + 1;
  }
  struct Endings {
    int64_t count;
    bool has_longer;
  };
  std::vector<Endings> shorter(dfa.size(), {0, true}), current = shorter;
  const int64_t rounds = std::min<int64_t>(kLongest, kMostSteps / (dfa.size() * sizes.size() + 1));
  for (int64_t length = 0; length <= rounds; ++length, shorter.swap(current)) {
    bool suffices = true;
    for (int32_t state = 0; state < dfa.size(); ++state) {
      Endings& endings = current[state] = {dfa.accepts(state), false};
      for (uint32_t column = 1; column < sizes.size(); ++column) {
        const int32_t target = dfa.next(state, column);
        if (target == kDead) continue;
        endings.count = std::min(enough, endings.count + sizes[column] * shorter[target].count);
        endings.has_longer |= shorter[target].has_longer;
      }
      suffices &= endings.count == enough || !endings.has_longer;
    }
    if (suffices) return length;
  }
  return kUnbounded;
}

}  // namespace

TextRule::TextRule(std::shared_ptr<const Dfa> dfa, int64_t minimum, int64_t maximum,
                   int64_t max_states)
    : dfa_(std::move(dfa)), minimum_(minimum), maximum_(maximum) {
  if (dfa_->substrings()) {
    // Every character can begin a substring, and an ending may have no choice but the widest.
    dfa_->any_step(0, {0, kLastCharacter}, [&](int32_t, CharacterRange part) {
      preferred_width_ = width_ = std::max(width_, widths_of({part}).second);
      return width_ == Width::kAny;
    });
    unused_ending_ = kUnbounded;
    return;
  }
  const Edges sources = sources_of(*dfa_);
  std::vector<bool> continues(sources.size());
  int64_t edges = 1;
  for (const auto& list : sources) {
    for (const int32_t source : list) continues[source] = true, ++edges;
  }
  endless_ = maximum_ == kUnbounded && std::count(continues.begin(), continues.end(), false) == 0;

  Effort effort("the pattern and minimum length are", max_states);
  std::map<std::vector<int32_t>, int64_t> rows;
  std::vector<int32_t> row = distances_to_accept(*dfa_, sources);
  farthest_ = greatest_ahead(row, sources);
  measure_widths();
  for (int64_t need = 0; need <= minimum_; ++need) {
    const auto [earlier, added] = rows.try_emplace(row, need);
    if (!added) {
      cycle_ = earlier->second;
      break;
    }
    effort.spend(static_cast<size_t>(edges) + row.size() + 16);
    excess_.push_back(row);
    std::fill(row.begin(), row.end(), kNoEnding);
    for (size_t target = 0; target < sources.size(); ++target) {
      const int32_t excess = excess_.back()[target];
      if (excess != kNoEnding) max_excess_ = std::max<int64_t>(max_excess_, excess);
      for (const int32_t source : sources[target]) row[source] = std::min(row[source], excess);
    }
  }
  steps_ = effort.spent() + int64_t{dfa_->size()} * (dfa_->alphabet().size() / 4 + 4);
  has_many_strings_ = !empty() && has_many_endings(0, 0);
}

void TextRule::measure_widths() {
  std::vector<std::pair<Width, Width>> widths;
  for (const CharacterSet& members : dfa_->alphabet().classes())
    widths.push_back(widths_of(members));
  // An ending takes the narrowest of the characters that lead to the same state.
  std::vector<Width> narrowest(dfa_->size());
  for (int32_t state = 0; state < dfa_->size(); ++state) {
    const auto each_edge = [&](auto visit) {
      for (uint32_t column = 1; column < widths.size(); ++column) {
        const int32_t target = dfa_->next(state, column);
        if (target != kDead) visit(narrowest[target], widths[column]);
      }
    };
    each_edge([&](Width& edge, auto range) {
      edge = Width::kAny, width_ = std::max(width_, range.second);
    });
    each_edge([&](Width& edge, auto range) { edge = std::min(edge, range.first); });
    each_edge([&](Width& edge, auto) { preferred_width_ = std::max(preferred_width_, edge); });
  }
}

int64_t TextRule::unused_ending() const {
  if (unused_ending_ < 0) unused_ending_ = length_with_endings(*dfa_, kMostUsed);
  return unused_ending_;
}

bool TextRule::live(const TextPlace& place) const {
  for (const CharacterRange range : place.decoder.candidates()) {
    if (dfa_->any_step(place.state, range, [&](int32_t target, CharacterRange) {
          return live(target, place.length + 1);
        })) {
      return true;
    }
  }
  return false;
}

bool TextRule::has_many_endings(int32_t state, int64_t length) const {
  if (endless_) return true;
  if (dfa_->substrings()) return false;
  // The widest live class at each step gives a lower bound.
  int64_t endings = 1;
  for (int step = 0; step < 32 && endings <= INT32_MAX; ++step) {
    int64_t widest = 0;
    const int32_t source = state;
    ++length;
    for (uint32_t column = 1; column < dfa_->alphabet().size(); ++column) {
      if (!live(dfa_->next(source, column), length)) continue;
      int64_t width = 0;
      for (const CharacterRange range : dfa_->alphabet().classes()[column]) {
        width += range.last - range.first + 1;
        if (width > 1024) break;
      }
      if (width > widest) widest = width, state = dfa_->next(source, column);
    }
    if (widest == 0) return false;
    endings *= widest;
  }
  return endings > INT32_MAX;
}

void TextRule::describe(const TextPlace& place, int64_t horizon, Key& key) const {
  int64_t need = std::max<int64_t>(minimum_ - place.length, 0);
  int64_t room = maximum_ - place.length;
  if (maximum_ == kUnbounded || room >= plus(std::max(need, horizon), max_excess_)) {
    room = kUnbounded;
    // Past the horizon, a need matters only for whether a state's language is finite.
    need = std::min(need, plus(horizon, endless_ ? 1 : dfa_->size() + 1));
  }
  key.add(need, room);
  describe_place(*dfa_, place, key);
}

void describe_place(const Dfa& dfa, const TextPlace& place, Key& key) {
  key.add(dfa.identity());
  if (!place.decoder.pending()) return key.add_pair(place.state, 0);

  // Where every candidate leads to one state, the bytes so far need not be told apart.
  constexpr int32_t kUnset = -2;
  int32_t target = kUnset;
  bool differs = dfa.substrings() != nullptr;
  for (const CharacterRange range : place.decoder.candidates()) {
    differs = differs || dfa.alphabet().any_in(range, [&](uint32_t column, CharacterRange) {
      if (target == kUnset) target = dfa.next(place.state, column);
      return target != dfa.next(place.state, column);
    });
  }
  key.add_pair(differs ? place.state : target, differs ? 1 : 2);
  key.add(differs ? place.decoder.identity() : place.decoder.syntax());
}

}  // namespace constrain
