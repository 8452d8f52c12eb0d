<PAMDataset>
  <PAMRasterBand band="1">
    <CategoryNames>
      <Category>ground</Category>
      <Category>clarkia</Category>
      <Category>goldenrod</Category>
      <Category>lupine</Category>
      <Category>poppy</Category>
      <Category>yarrow</Category>
    </CategoryNames>
    <ColorTable>
      <Entry c1="64" c2="60" c3="54" c4="255" />
      <Entry c1="255" c2="64" c3="200" c4="255" />
      <Entry c1="255" c2="214" c3="0" c4="255" />
      <Entry c1="0" c2="190" c3="255" c4="255" />
      <Entry c1="255" c2="110" c3="30" c4="255" />
      <Entry c1="150" c2="100" c3="255" c4="255" />
    </ColorTable>
    <GDALRasterAttributeTable tableType="thematic">
      <FieldDefn index="0">
        <Name>value</Name>
        <Type>0</Type>
        <Usage>5</Usage>
      </FieldDefn>
      <FieldDefn index="1">
        <Name>class</Name>
        <Type>2</Type>
        <Usage>2</Usage>
      </FieldDefn>
      <FieldDefn index="2">
        <Name>red</Name>
        <Type>0</Type>
        <Usage>6</Usage>
      </FieldDefn>
      <FieldDefn index="3">
        <Name>green</Name>
        <Type>0</Type>
        <Usage>7</Usage>
      </FieldDefn>
      <FieldDefn index="4">
        <Name>blue</Name>
        <Type>0</Type>
        <Usage>8</Usage>
      </FieldDefn>
      <Row index="0">
        <F>0</F>
        <F>ground</F>
        <F>64</F>
        <F>60</F>
        <F>54</F>
      </Row>
      <Row index="1">
        <F>1</F>
        <F>clarkia</F>
        <F>255</F>
        <F>64</F>
        <F>200</F>
      </Row>
      <Row index="2">
        <F>2</F>
        <F>goldenrod</F>
        <F>255</F>
        <F>214</F>
        <F>0</F>
      </Row>
      <Row index="3">
        <F>3</F>
        <F>lupine</F>
        <F>0</F>
        <F>190</F>
        <F>255</F>
      </Row>
      <Row index="4">
        <F>4</F>
        <F>poppy</F>
        <F>255</F>
        <F>110</F>
        <F>30</F>
      </Row>
      <Row index="5">
        <F>5</F>
        <F>yarrow</F>
        <F>150</F>
        <F>100</F>
        <F>255</F>
      </Row>
    </GDALRasterAttributeTable>
  </PAMRasterBand>
</PAMDataset>