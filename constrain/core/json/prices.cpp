#include "json/prices.hpp"

namespace constrain {
namespace {

// A value that nests deeper may be cheaper, as `[]` is than a long enum member. Seldom by more.
constexpr int32_t kExtraLevels = 2;
// A thread subtracts terms from their sum, so none may saturate. This is more than any budget.
constexpr int64_t kDearestTerm = 2 * kMostTokens;
// For more undeclared keys than these, a bound stands in for counting each.
constexpr int64_t kMostListedKeys = 4096;

}  // namespace

void Pricer::price_level(int32_t level) {
  for (size_t number = 0; number < tables_.shapes.size(); ++number) {
    const Shape& shape = tables_.shapes[number];
    // The others are the same at every level.
    const bool is_composed = shape.witness.empty() && (shape.required > 0 || shape.minimum > 0);
    if (shape.height <= level && level - shape.height <= (is_composed ? extra_levels_ : 0)) {
      price_shape(static_cast<int32_t>(number), level);
      tables_.max_height = level;
    }
  }
  const auto tokens = [&](int32_t shape) {
    const std::vector<Price>& prices = tables_.shapes[shape].prices;
    return prices.empty() ? kUnbounded : prices.back().tokens;
  };
  for (size_t number = 0; number < tables_.nodes.size(); ++number) {
    Node& node = tables_.nodes[number];
    if (node.cheapest_first.size() > 1) {
      std::stable_sort(node.cheapest_first.begin(), node.cheapest_first.end(),
                       [&](int32_t left, int32_t right) { return tokens(left) < tokens(right); });
    }
    if (node.height == level) node.tokens = tables_.price(static_cast<int32_t>(number), level);
  }
}

void Pricer::finish() {
  bool deeper_is_cheaper = false;
  for (size_t node = 0; node < tables_.nodes.size(); ++node) {
    deeper_is_cheaper |=
        tables_.price(static_cast<int32_t>(node), tables_.max_depth) < tables_.nodes[node].tokens;
  }
  if (deeper_is_cheaper) {
    extra_levels_ = kExtraLevels;
    const int32_t last = std::min(tables_.max_height + kExtraLevels, tables_.max_depth);
    for (Shape& shape : tables_.shapes) shape.prices.clear();
    for (int32_t level = 0; level <= last; ++level) price_level(level);
  }
  // By now an object knows of members that nest deeper than its cheapest value does.
  for (Shape& shape : tables_.shapes) {
    if (shape.height != kNeverFits) price_fillers(shape, tables_.max_depth);
  }
}

void Pricer::price_shape(int32_t number, int32_t level) {
  Shape& shape = tables_.shapes[number];
  Price& price = shape.prices.emplace_back();
  if (shape.kind == Kind::kObject)
    price_members(shape, level - 1, price), price_fillers(shape, level - 1);
  if (shape.kind == Kind::kArray) price_items(shape, level - 1, price);
  closer_.add_shape(price.text, number, level);
  price.tokens = closer_.counter.count(price.text);
}

void Pricer::price_members(const Shape& shape, int32_t room, Price& price) {
  if (shape.required == 0) return;
  Counter& counter = closer_.counter;
  price.members.resize(shape.properties.size());
  int64_t extra_as_last = 0;
  for (size_t index = 0; index < shape.properties.size(); ++index) {
    const Property& property = shape.properties[index];
    if (!property.required) continue;
    Piece piece = closer_.member({}, speller_.spell(shape.words[property.rank]), property.member,
                                 room, false);
    const int64_t as_last = std::min(counter.count(piece), kDearestTerm);
    counter.add(piece, ",\"");
    price.required += price.members[index] = std::min(counter.count(piece), kDearestTerm);
    extra_as_last = std::max(extra_as_last, as_last - price.members[index]);
  }
  price.brackets = extra_as_last + std::strlen(",\"}");
}

void Pricer::price_items(const Shape& shape, int32_t room, Price& price) {
  price.brackets = shape.pool ? 2 * (1 + shape.pool->quote.size()) : 1;
  if (shape.minimum == 0 || !shape.witness.empty()) return;
  price.members.resize(shape.items.size());
  for (int64_t index = std::min(shape.tuple_size(), shape.minimum); index-- > 0;) {
    price.members[index] =
        plus(price.members[index + 1], 1 + tables_.price(shape.items[index][0].node, room));
  }
  if (shape.minimum <= shape.tuple_size()) return;

  Counter& counter = closer_.counter;
  Piece item;
  closer_.add_value(item, shape.items.back()[0].node, room);
  price.item = plus(counter.count(item), 1);
  // Tokens such as `","` run from one item into the next, so a row is best cut just within each.
  const std::string unit = ',' + item.head;
  for (size_t cut = 1; item.is_whole && cut <= std::min<size_t>(unit.size(), std::strlen(",[{\""));
       ++cut) {
    const std::string start = unit.substr(0, cut), rest = unit.substr(cut);
    const int64_t each = counter.count(rest + start);
    if (each >= price.item) continue;
    const int64_t ends =
        std::max(counter.count(start), counter.count(start.substr(1))) + counter.count(rest);
    price.item = each, price.brackets = 1 + std::max<int64_t>(ends - each, 0);
  }
}

int64_t Pricer::member_tokens(std::string_view spelled_name, const Member& value) {
  Piece piece = closer_.member({}, spelled_name, value, -1, false);
  const int64_t as_last = closer_.counter.count(piece);
  closer_.counter.add(piece, ",\"");
  return std::max(as_last, closer_.counter.count(piece));
}

// An object that is below its minimum has used fewer keys than that.
int64_t Pricer::key_tokens(const Shape& shape, const TextRule& rule) {
  if (shape.minimum > TextRule::kMostUsed / 2) return kUnbounded;
  if (shape.minimum > kMostListedKeys) return tables_.survey->ending_tokens(rule, {0, 0, {}}, true);
  const auto is_declared = [&](const std::string& key) { return shape.words.contains(key); };
  int64_t most = 0, bytes = 0;
  for (const auto& key :
       speller_.unused_strings(rule, shape.minimum + 1, is_declared, kLongestEnding)) {
    if ((bytes += key.size()) > kLongestEnding) return kUnbounded;
    most = std::max(most, closer_.counter.count(speller_.spell_ending(rule, {0, 0, {}}, key)));
  }
  return most;
}

void Pricer::price_fillers(Shape& shape, int32_t room) {
  if (shape.kind != Kind::kObject || shape.minimum <= shape.required) return;
  int64_t dearest = 0, always_enough = kUnbounded;
  for (Property& property : shape.properties) {
    if (property.required || tables_.height(property.member) > room) continue;
    property.filler_tokens =
        member_tokens(speller_.spell(shape.words[property.rank]), property.member);
    dearest = std::max(dearest, property.filler_tokens);
  }
  for (KeyClass& key_class : shape.classes) {
    const int32_t height = tables_.height(key_class.member);
    if (height > room) continue;
    key_class.filler_tokens =
        plus(key_tokens(shape, *key_class.rule), member_tokens("", key_class.member));
    dearest = std::max(dearest, key_class.filler_tokens);
    // An ending takes no member that is dearer than a key which is always to be had.
    if (height < shape.height && key_class.rule->endless())
      always_enough = std::min(always_enough, key_class.filler_tokens);
  }
  shape.filler_tokens = std::min(dearest, always_enough);
}

}  // namespace constrain
