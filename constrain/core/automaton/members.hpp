// Which members may come next in a container, and when it may close.
#pragma once

#include "automaton/state.hpp"

namespace constrain {

class Progress {
 public:
  static constexpr uint32_t kUndeclared = UINT32_MAX;

  Progress(const Tables& tables, const Frame& frame, const Thread& thread)
      : shape(tables.shapes[thread.shape]), tables_(tables), frame_(frame), thread_(thread) {}

  const Shape& shape;

  // The quotas that are still below their minimum, as bits.
  uint32_t unmet_quotas() const {
    if (shape.counts_are_bits) {
      return ~static_cast<uint32_t>(thread_.counts) & ((uint32_t{1} << shape.quotas.size()) - 1);
    }
    uint32_t unmet = 0;
    for (size_t index = 0; index < shape.quotas.size(); ++index) {
      const Quota& quota = shape.quotas[index];
      unmet |= uint32_t{quota.count(thread_.counts) < quota.minimum} << index;
    }
    return unmet;
  }
  // How many members it takes to reach the minimum, besides the required ones.
  int64_t shortfall() const {
    return std::max<int64_t>(shape.minimum - frame_.count - thread_.missing, 0);
  }
  bool may_close() const { return thread_.missing == 0 && shortfall() == 0 && !unmet_quotas(); }

  // Whether the checks here, which look one member ahead, may miss a dead end.
  bool needs_search() const { return shape.unique || owes(); }
  // Whether it still needs members, which may turn out not to exist.
  bool owes() const {
    if (unmet_quotas()) return true;
    return shortfall() > 0 && (!shape.quotas.empty() || (shape.unique && !shape.plentiful_items) ||
                               (shape.scarce_keys && shape.minimum > 1));
  }

  bool usable(Option option) const {
    if (tables_.nodes[option.node].height > frame_.room) return false;
    for (size_t index = 0; option.quotas >> index; ++index) {
      const Quota& quota = shape.quotas[index];
      if (option.quotas >> index & 1 && quota.count(thread_.counts) == quota.maximum) return false;
    }
    return true;
  }
  bool usable(const Member& member) const {
    return std::any_of(member.begin(), member.end(), [&](Option one) { return usable(one); });
  }
  // The thread once the option is taken.
  Thread taking(Option option) const {
    Thread next = thread_;
    next.node = option.node;
    next.helps = option.quotas && (option.quotas & unmet_quotas());
    for (size_t index = 0; option.quotas >> index; ++index) {
      const Quota& quota = shape.quotas[index];
      if (option.quotas >> index & 1 && quota.count(next.counts) < quota.ceiling()) {
        next.counts += quota.stride;
      }
    }
    return next;
  }

  bool written(uint32_t property) const {
    if (tables_.ordered) return property < thread_.position;
    return frame_.seen[thread_.position + property / 64] >> property % 64 & 1;
  }

  // Whether `test(property)` holds for some property that may come next and has a name in `names`.
  template <typename Test>
  bool any_property(WordSpan names, Test test) const {
    uint32_t first = 0, end = shape.words.size();
    if (tables_.ordered && (first = thread_.position) < end) {
      end = shape.properties[first].next_required + 1;
    }
    const auto passes = [&](uint32_t property) {
      const Property& declared = shape.properties[property];
      return property >= first && property < end && declared.rank >= names.begin &&
             declared.rank < names.end && !written(property) && usable(declared.member) &&
             count_allows(property) && test(property);
    };
    if (end - first <= names.end - names.begin) {
      for (uint32_t property = first; property < end; ++property) {
        if (passes(property)) return true;
      }
    } else {
      for (uint32_t rank = names.begin; rank < names.end; ++rank) {
        if (passes(shape.property_of_rank[rank])) return true;
      }
    }
    return false;
  }
  bool any_property(WordSpan names) const {
    return any_property(names, [](uint32_t) { return true; });
  }

  // Whether some later member can be one of infinitely many strings, or have such a key.
  bool may_take_any_string() const {
    if (shape.maximum < kUnbounded || !shape.quotas.empty()) return false;
    const auto is_ample = [&](const Member& member) {
      return !member.empty() && tables_.nodes[member[0].node].has_ample_text;
    };
    if (!frame_.is_object) return shape.items.size() == 1 && is_ample(shape.items[0]);
    for (const KeyClass& key_class : shape.classes) {
      if (key_class.rule->ample() && usable(key_class.member)) return true;
    }
    for (size_t property = shape.properties.size(); property-- > 0;) {
      if (!written(property) && is_ample(shape.properties[property].member)) return true;
    }
    return false;
  }

  bool allows_undeclared() const {
    return !shape.classes.empty() && (!tables_.ordered || thread_.missing == 0) &&
           count_allows(kUndeclared);
  }

 private:
  // Whether, after this key, the count can still end within its bounds.
  bool count_allows(uint32_t property) const {
    const bool required = property != kUndeclared && shape.properties[property].required;
    int64_t count = frame_.count + thread_.missing + !required;
    if (count > shape.maximum) return false;
    if (count >= shape.minimum) return true;
    for (const KeyClass& key_class : shape.classes) {
      if (usable(key_class.member)) return true;
    }
    if (property == kUndeclared) return false;
    for (uint32_t other = tables_.ordered ? property : 0; other < shape.words.size(); ++other) {
      const Property& later = shape.properties[other];
      count += other != property && !later.required && !written(other) && usable(later.member);
      if (count >= shape.minimum) return true;
    }
    return false;
  }

  const Tables& tables_;
  const Frame& frame_;
  const Thread& thread_;
};

}  // namespace constrain
