#include "matching/grammar.hpp"

#include <deque>

namespace constrain {
namespace {

// About what `precompute` holds for each state that it has met, besides its key.
constexpr size_t kStateBytes = 400;
// Comparing a mask with this many takes a few microseconds. A large grammar needs most of them.
constexpr size_t kMostBases = 48;

FilledMask outcome(const MaskFacts& facts, bool is_near_limit) {
  return {is_near_limit, facts.is_empty, facts.ran_out, facts.gave_up, facts.is_overwhelmed};
}

Key with_budget(Key key, Budget budget) {
  key.add(budget.tokens);
  return key;
}

}  // namespace

Grammar::Grammar(std::shared_ptr<const Machine> machine, std::shared_ptr<Lexicon> lexicon)
    : lexicon_(std::move(lexicon)),
      machine_(std::move(machine)),
      stations_(*machine_, lexicon_->budget),
      masks_(lexicon_->budget),
      bases_(lexicon_->budget) {}

const Plan& Grammar::cheapest_output() const {
  if (const Plan* known = cheapest_output_.get()) return *known;
  auto tokens = machine_->ending(*start(), true);
  return cheapest_output_.write(tokens ? std::make_shared<std::vector<Token>>(std::move(*tokens))
                                       : nullptr);
}

std::shared_ptr<const Mask> Grammar::find(const MaskRequest& request, Key& key, Cost* base) const {
  const Budget budget = request.budget;
  key.add_pair(request.first && index().first_differs(), budget.is_limited());
  if (!machine_->describe(request.state, budget.is_limited() ? Detail::kEnding : Detail::kMask, key,
                          base)) {
    key.clear();
    return nullptr;
  }
  // Under a limit, the mask for the largest budgets so far is stored under the bare key. Any other
  // is stored under the key and its own budget.
  std::shared_ptr<const Mask> mask = masks_.find<Mask>(key);
  if (!mask ||
      (mask->facts.least_budget <= budget.tokens && budget.tokens <= mask->facts.greatest_budget)) {
    return mask;
  }
  return masks_.find<Mask>(with_budget(key, budget));
}

MaskFacts Grammar::build(const MaskRequest& request, const Key& key, uint32_t* words,
                         std::shared_ptr<const Mask>* kept) const {
  MaskWriter writer(words, index().mask_words());
  return build(request, key, writer, kept);
}

MaskFacts Grammar::build(const MaskRequest& request, const Key& key, MaskWriter& writer,
                         std::shared_ptr<const Mask>* kept) const {
  ++masks_computed_;
  const MaskFacts facts = machine_->fill(request.state, request.budget, request.first, writer);
  if (key.empty() || !facts.is_reusable || facts.ran_out) return facts;
  if (!writer.is_near_base()) choose_base(writer);
  const std::shared_ptr<const Mask> mask = writer.mask(facts);
  // A base that only the writer shares is not counted in any other cache.
  const size_t bytes = sizeof(Mask) + mask->patches.size() * sizeof(Mask::Patch) +
                       (mask->base.use_count() == 2 ? 4 * mask->base->size() : 0);
  const auto other = request.budget.is_limited() ? masks_.find<Mask>(key) : nullptr;
  if (!other || other->facts.greatest_budget < facts.greatest_budget) {
    masks_.store(key, mask, bytes);
  } else {
    masks_.store(with_budget(key, request.budget), mask, bytes);
  }
  if (kept) *kept = mask;
  return facts;
}

void Grammar::choose_base(MaskWriter& writer) const {
  struct Known {
    Bases latest;
    size_t bytes = 0;  // Of all so far, since masks hold those that have left the list.
  };
  auto known = bases_.find<Known>(Key());
  if (!known) known = std::make_shared<Known>();
  const std::shared_ptr<const Bits> added = writer.change_base(known->latest);
  if (!added) return;
  const auto longer = std::make_shared<Known>(Known{{added}, known->bytes + 4 * added->size()});
  std::copy_n(known->latest.begin(), std::min(known->latest.size(), kMostBases - 1),
              std::back_inserter(longer->latest));
  bases_.store(Key(), longer, longer->bytes);
}

std::optional<FilledMask> Grammar::fill(const MaskRequest& request, uint32_t* words,
                                        bool cached_only) const {
  const Station* station = request.first && index().first_differs() ? nullptr : request.station;
  const Station::KnownMask* known = station ? station->known.get() : nullptr;
  Key key;
  Cost base = known ? known->base : Cost();
  std::shared_ptr<const Mask> found;
  const Mask* mask = known ? known->mask.get() : nullptr;
  if (!known) {
    found = find(request.under({}), key, station || request.budget.is_limited() ? &base : nullptr);
    mask = found.get();
  }
  if (!mask && cached_only) return std::nullopt;
  MaskFacts facts = mask ? mask->facts : build(request.under({}), key, words, &found);
  if (station && found) station->known.write({found, base});
  const bool is_near_limit =
      request.budget.is_limited() && !request.budget.covers(base + facts.headroom);
  if (is_near_limit) {
    key.clear();
    mask = (found = find(request, key)).get();
    if (!mask && cached_only) return std::nullopt;
    facts = mask ? mask->facts : build(request, key, words);
  }
  if (mask) mask->write(words, index().mask_words());
  return outcome(facts, is_near_limit);
}

MaskFacts Grammar::begin_mask(const MaskRequest& request, MaskWriter& writer) const {
  // The mask of plain JSON is about as quick to build as to keep a second time.
  if (!machine_->may_search())
    return machine_->fill(request.state, request.budget, request.first, writer);
  Key key;
  const std::shared_ptr<const Mask> mask = find(request, key);
  if (!mask) return build(request, key, writer);
  writer.begin_with(*mask);
  return mask->facts;
}

Cost Grammar::dearest_next(const MaskRequest& request) const {
  const MaskRequest unlimited = request.under({});
  Key key;
  Cost base;
  Bits words(index().mask_words());
  const std::shared_ptr<const Mask> mask = find(unlimited, key, &base);
  return base + (mask ? mask->facts : build(unlimited, key, words.data())).headroom;
}

bool Grammar::precompute() const {
  // Every state that a token reaches is reached by its bytes as well.
  const size_t evictions = lexicon_->budget.evictions();
  std::unordered_set<Key, Key::Hash> visited;
  std::deque<StatePointer> waiting;
  Bits words(index().mask_words());
  size_t held = 0;
  bool all_cached = true;
  const auto reach = [&](StatePointer state, bool first) {
    const MaskRequest request{*state, {}, first};
    Key key;
    const bool is_known = find(request, key) != nullptr;
    all_cached &= !key.empty();
    if (key.empty()) return;
    Key whole = key;
    machine_->describe(*state, Detail::kFuture, whole);
    if (!visited.insert(whole).second) return;
    held += whole.bytes() + kStateBytes;
    if (!is_known) build(request, key, words.data());
    all_cached &= masks_.find<Mask>(key) != nullptr;
    waiting.push_back(std::move(state));
  };
  reach(start(), true);
  reach(start(), false);
  for (; !waiting.empty(); waiting.pop_front()) {
    const CacheBudget& budget = lexicon_->budget;
    if (budget.evictions() != evictions || held + budget.used() > budget.limit() / 10 * 9) {
      return false;
    }
    const ByteSet candidates = machine_->candidates(*waiting.front());
    for (int byte = 0; byte < 256; ++byte) {
      if (!candidates.has(byte)) continue;
      const std::string text(1, static_cast<char>(byte));
      if (auto next = machine_->after(*waiting.front(), text)) reach(std::move(next), false);
    }
  }
  return all_cached;
}

}  // namespace constrain
