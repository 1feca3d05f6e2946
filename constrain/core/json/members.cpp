#include "json/members.hpp"

namespace constrain {

std::optional<Progress::NewString> Progress::new_string() const {
  if (shape.maximum < kUnbounded || !shape.quotas.empty() || shape.unique) return std::nullopt;
  const auto rule_of = [&](const Member& member) {
    return member.empty() ? nullptr : tables_.nodes[member[0].node].endless_text;
  };
  if (!frame_.is_object) {
    if (shape.tuple_size() > 0 || !rule_of(shape.items[0])) return std::nullopt;
    return NewString{rule_of(shape.items[0])};
  }
  // A required property has to be written anyway, and a declared one means more than any key.
  std::optional<NewString> found;
  for (uint32_t property = shape.properties.size(); property-- > 0;) {
    const TextRule* rule = rule_of(shape.properties[property].member);
    if (!rule || written(property)) continue;
    if (shape.properties[property].required) return NewString{rule, property};
    found = {rule, property};
    if (thread_.missing == 0) break;
  }
  for (const KeyClass& key_class : shape.classes) {
    if (!found && key_class.rule->endless() && usable(key_class.member)) {
      found = {key_class.rule.get(), kUndeclared, &key_class};
    }
  }
  return found;
}

Cost Progress::items_bound() const {
  const int64_t missing = shortfall();
  if (shape.pool) {
    int64_t tokens = price().brackets;
    for (size_t tier = 0; tier < shape.pool->tier_tokens.size(); ++tier) {
      tokens += frame_.marks[thread_.position + tier] * shape.pool->tier_tokens[tier];
    }
    return {tokens};
  }
  if (const Cover* covering = shape.quotas.empty() ? nullptr : cover()) {
    const int64_t fillers = std::max<int64_t>(missing - covering->items, 0);
    const int64_t each = fillers > 0 ? tables_.nodes[shape.filler_node].tokens + 1 : 0;
    return {plus(covering->tokens + 1, times(fillers, each))};
  }
  if (missing == 0 || price().members.empty()) return {1};
  const int64_t in_tuple = price().members[std::min(frame_.count, shape.tuple_size())];
  const int64_t beyond =
      std::max<int64_t>(shape.minimum - std::max(frame_.count, shape.tuple_size()), 0);
  return {plus(in_tuple + price().brackets, times(beyond, price().item))};
}

Cost Progress::bound() const {
  Cost cost = frame_.is_object ? Cost{1} : items_bound();
  if (thread_.missing > 0) cost = {thread_.unwritten.tokens + price().brackets};
  if (frame_.is_object && shortfall() > 0) {
    cost = cost + Cost{plus(times(shortfall(), shape.filler_tokens), std::strlen(",\""))};
  }
  if (!frame_.can_add_new_string) return cost;

  // Punctuation and a declared name are counted at a token a byte.
  const auto [rule, property, key_class] = *new_string();
  int64_t around = std::strlen(",\"\",\"");
  if (key_class) around += 1 + tables_.nodes[key_class->member[0].node].tokens;
  if (property != kUndeclared) {
    around += std::strlen("\":\"") + word_tokens(shape, shape.properties[property].rank, 0);
  }
  return cost + Cost{plus(around, tables_.survey->ending_tokens(*rule, {0, 0, {}}, true))};
}

}  // namespace constrain
