// Counts the tokens of each shape's cheapest value, and of the members that an ending may add.
//
// A price holds for a level: how deep the value may nest. The prices of one level are made of those
// of lower levels, so a recursive schema needs no special care.
#pragma once

#include "json/closer.hpp"

namespace constrain {

class Pricer {
 public:
  Pricer(Tables& tables, const Speller& speller, Closer& closer)
      : tables_(tables), speller_(speller), closer_(closer) {}

  // Call this for each height in turn, once the nodes know the shapes that have it.
  void price_level(int32_t level);
  // Call this after the last level.
  void finish();

 private:
  void price_shape(int32_t number, int32_t level);
  void price_members(const Shape& shape, int32_t room, Price& price);
  void price_items(const Shape& shape, int32_t room, Price& price);
  void price_fillers(Shape& shape, int32_t room);
  int64_t member_tokens(std::string_view spelled_name, const Member& value);
  int64_t key_tokens(const Shape& shape, const TextRule& rule);

  Tables& tables_;
  const Speller& speller_;
  Closer& closer_;
  int32_t extra_levels_ = 0;  // How far above its height a shape is priced.
};

}  // namespace constrain
