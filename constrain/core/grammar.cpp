#include "grammar.hpp"

#include <deque>

#include "automaton/settle.hpp"
#include "masks/state_key.hpp"

namespace constrain {

Grammar::Grammar(Tables tables, std::shared_ptr<Lexicon> lexicon)
    : lexicon_(std::move(lexicon)),
      tables_(std::move(tables)),
      stepper_(tables_, lexicon_->index),
      masks_(lexicon_->budget) {
  settle(tables_, index());
  start_ = stepper_.start();
}

std::optional<std::string_view> Grammar::text(Token token, bool first) const {
  if (const auto& text = index().text(token, first)) return text;
  const auto marker = std::find(tables_.markers.begin(), tables_.markers.end(), token);
  if (marker == tables_.markers.end()) return std::nullopt;
  return kMarkerBytes.substr(marker - tables_.markers.begin(), 1);
}

void Grammar::describe(const State& state, int64_t budget, bool first, Key& key) const {
  key.add_pair(first && index().first_differs(), budget != kUnbounded);
  const bool planned = budget != kUnbounded || !tables_.spellable;
  if (!describe_state(stepper_, state, planned, key)) key.clear();
}

std::shared_ptr<const Mask> Grammar::known_mask(const State& state, int64_t budget, bool first,
                                                Key& key) const {
  describe(state, budget, first, key);
  if (key.empty()) return nullptr;
  std::shared_ptr<const Mask> mask = masks_.find<Mask>(key);
  if (!mask || (mask->least_budget <= budget && budget <= mask->greatest_budget)) return mask;
  // The plain key holds a mask for some range of budgets, at best all that bind nothing.
  Key exact = key;
  exact.add(budget);
  return masks_.find<Mask>(exact);
}

bool Grammar::compute_mask(const State& state, int64_t budget, bool first, const Key& key,
                           uint32_t* words, bool whole) const {
  ++masks_computed_;
  MaskBuilder builder(tables_, *lexicon_, budget, whole ? kUnbounded : tables_.mask_steps, words);
  builder.build(state, first);
  if (const auto mask = key.empty() || whole ? nullptr : builder.reusable())
    store(key, budget, mask);
  return !builder.is_partial();
}

void Grammar::store(const Key& key, int64_t budget, const std::shared_ptr<const Mask>& mask) const {
  const size_t bytes = sizeof(Mask) + mask->patches.size() * sizeof(Mask::Patch);
  const std::shared_ptr<const Mask> other = budget == kUnbounded ? nullptr : masks_.find<Mask>(key);
  if (!other || other->greatest_budget < mask->greatest_budget)
    return masks_.store(key, mask, bytes);
  Key exact = key;
  exact.add(budget);
  masks_.store(exact, mask, bytes);
}

bool Grammar::precompute() const {
  // Every state that a token reaches is reached by its bytes as well.
  const size_t evictions = lexicon_->budget.evictions();
  std::unordered_set<Key, Key::Hash> visited;
  std::deque<State> waiting;
  Bits words(index().mask_words());
  size_t held = 0;
  bool all_cached = true;
  const auto reach = [&](const State& state, bool first) {
    Key key;
    describe(state, kUnbounded, first, key);
    all_cached &= !key.empty();
    if (key.empty()) return;
    Key whole = key;
    describe_counters(stepper_, state, whole);
    if (!visited.insert(whole).second) return;
    held += whole.bytes() + sizeof(State) + sizeof(Frame);
    if (!masks_.find<Mask>(key)) compute_mask(state, kUnbounded, first, key, words.data());
    all_cached &= masks_.find<Mask>(key) != nullptr;
    waiting.push_back(state);
  };
  reach(start_, true);
  reach(start_, false);
  for (; !waiting.empty(); waiting.pop_front()) {
    const CacheBudget& budget = lexicon_->budget;
    if (budget.evictions() != evictions || held + budget.used() > budget.limit() / 10 * 9) {
      return false;
    }
    const ByteSet candidates = stepper_.candidates(waiting.front());
    for (int byte = 0; byte < 256; ++byte) {
      if (!candidates.has(byte)) continue;
      State next = waiting.front();
      if (stepper_.step(next, byte)) reach(next, false);
    }
  }
  return all_cached;
}

}  // namespace constrain
