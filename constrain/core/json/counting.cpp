#include "json/counting.hpp"

#include <unordered_set>

namespace constrain {
namespace {

// Counts of the quotas times ways to write an item. So many take about a millisecond.
constexpr int64_t kMostCoverSteps = 1 << 16;

struct Item {
  std::string text, captured;
  int64_t tokens = 0;
};

std::unique_ptr<Pool> pool_of(std::vector<Item> items, size_t wanted, Counter& counter) {
  auto pool = std::make_unique<Pool>();
  const auto is_string = [](const Item& item) { return item.text[0] == '"'; };
  if (has_only(items, is_string)) pool->quote = "\"";
  const size_t quotes = pool->quote.size();
  pool->comma_tokens = counter.count(pool->quote + ',' + pool->quote);
  for (Item& item : items) {
    const std::string_view inner =
        std::string_view(item.text).substr(quotes, item.text.size() - 2 * quotes);
    item.tokens = std::min(counter.count(inner), 2 * kMostTokens) + pool->comma_tokens;
  }
  std::stable_sort(items.begin(), items.end(),
                   [](const Item& left, const Item& right) { return left.tokens < right.tokens; });
  items.resize(wanted);
  for (Item& item : items) {
    if (pool->tier_tokens.empty() || pool->tier_tokens.back() != item.tokens) {
      pool->tier_tokens.push_back(item.tokens), pool->tier_sizes.push_back(0);
    }
    ++pool->tier_sizes.back();
    pool->tiers[std::move(item.captured)] = pool->tier_tokens.size() - 1;
    pool->values.push_back(std::move(item.text));
  }
  return pool;
}

}  // namespace

std::unique_ptr<const Pool> pool_of_scalars(const Stepper& stepper, Counter& counter, Shape& shape,
                                            bool& is_exhaustive) {
  const Speller& speller = stepper.speller;
  const auto wanted = static_cast<size_t>(shape.minimum);
  std::vector<Item> items;
  std::unordered_set<std::string> listed;
  const auto add = [&](std::string text, const std::string& captured) {
    if (listed.insert(captured).second) items.push_back({std::move(text), captured});
  };
  for (const int32_t number : stepper.tables.nodes[shape.items[0][0].node].cheapest_first) {
    const Shape& item = stepper.tables.shapes[number];
    const int64_t length = item.text ? item.text->shortest_ending(0, 0) : 0;
    if (item.kind == Kind::kWords) {
      for (uint32_t rank = 0; rank < item.words.size(); ++rank) {
        add('"' + speller.spell(item.words[rank]) + '"', item.words[rank]);
      }
    } else if (item.kind < Kind::kNumber) {
      add(std::string(item.keyword()), captured_keyword(item.kind));
    } else if (times(shape.minimum, plus(length, 2)) > kLongestEnding) {
      is_exhaustive = false;
    } else if (item.kind == Kind::kNumber) {
      // Half of them may be negative, which takes a token more.
      const std::vector<std::string> numbers = item.number->endings("", 2 * wanted);
      for (const std::string& text : numbers) add(text, captured_number(text));
      is_exhaustive &= numbers.size() < 2 * wanted;
    } else {
      const auto is_listed = [&](const std::string& text) { return listed.count(text) > 0; };
      int64_t bytes = 0;
      const auto strings = speller.unused_strings(*item.text, wanted, is_listed, kLongestEnding);
      for (const std::string& text : strings)
        add('"' + speller.spell(text) + '"', text), bytes += text.size();
      is_exhaustive &= strings.size() < wanted && bytes <= kLongestEnding;
    }
  }
  if (items.size() < wanted) return nullptr;
  std::unique_ptr<const Pool> pool = pool_of(std::move(items), wanted, counter);
  for (const std::string& value : pool->values)
    shape.witness += (shape.witness.empty() ? '[' : ',') + value;
  shape.witness += ']';
  return pool;
}

std::unique_ptr<const Pool> pool_of_witness(const Stepper& stepper, Counter& counter,
                                            int32_t number) {
  const Shape& shape = stepper.tables.shapes[number];
  State state = stepper.opened(number, shape.height);
  std::vector<Item> items(1);
  for (const char byte : std::string_view(shape.witness).substr(1, shape.witness.size() - 2)) {
    const bool separates =
        byte == ',' && state.phase != Phase::kString && !state.frame->is_captured;
    if (separates) items.emplace_back();
    if (!separates) items.back().text += byte;
    stepper.step(state, byte);
  }
  const size_t count = items.size();
  std::unique_ptr<Pool> pool = pool_of(std::move(items), count, counter);
  pool->tiers.clear();
  return pool;
}

// An item only raises the counts, so each entry follows from those of higher counts.
void find_covers(const Tables& tables, Shape& shape) {
  if (shape.kind != Kind::kArray || shape.quotas.empty()) return;
  const int64_t states = times(shape.quotas.back().stride, shape.quotas.back().ceiling() + 1);
  if (times(states, shape.items.back().size() + 1) > kMostCoverSteps) return;
  uint32_t limited = 0;
  for (size_t index = 0; index < shape.quotas.size(); ++index) {
    limited |= uint32_t{shape.quotas[index].maximum < kUnbounded} << index;
  }
  Member options;
  for (const Option option : shape.items.back()) {
    const Node& node = tables.nodes[option.node];
    if (node.height == kNeverFits) continue;
    options.push_back(option);
    if (option.quotas & limited) continue;
    if (shape.filler_node < 0 || node.tokens < tables.nodes[shape.filler_node].tokens)
      shape.filler_node = option.node;
  }
  if (shape.filler_node >= 0) shape.cover_room = tables.nodes[shape.filler_node].height;

  shape.covers.resize(states);
  for (uint64_t counts = states; counts-- > 0;) {
    Cover& best = shape.covers[counts];
    if (!shape.unmet_quotas(counts)) best = {0, 0};
    for (const Option option : options) {
      const uint64_t next = shape.counts_after(counts, option);
      if (next == counts || shape.passes_maximum(counts, option) ||
          shape.covers[next].items == kUnbounded)
        continue;
      const Cover& rest = shape.covers[next];
      const Cover cover{rest.items + 1, plus(rest.tokens, tables.nodes[option.node].tokens + 1),
                        option};
      if (std::pair(cover.items, cover.tokens) < std::pair(best.items, best.tokens)) best = cover;
    }
    if (best.items > 0 && best.items < kUnbounded) {
      shape.cover_room = std::max(shape.cover_room, tables.nodes[best.first.node].height);
    }
  }
}

}  // namespace constrain
